"""Kubernetes admission: what to add to a pod, from the pod alone. Nothing here sees a workload's rules."""
