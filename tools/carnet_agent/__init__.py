"""The programs that run beside workloads and clusters: the agent, and the bridges in `bridge`.

The agent is a credential cache (`cache`), which `renewal` keeps valid and `outputs` subscribes to.
Start reading at `agent`, which connects them.
"""
