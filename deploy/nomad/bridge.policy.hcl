# What Carnet's bridge may do:
#   nomad acl policy apply -namespace carnet -job carnet-bridge carnet-bridge bridge.policy.hcl

namespace "*" {
  capabilities = ["read-job"]
}

# Nomad applies only the closest rule, so this one repeats read-job.
namespace "carnet" {
  capabilities = ["read-job"]

  variables {
    path "carnet/bridge" {
      capabilities = ["read", "write"]
    }

    # A random name for this region, by which the broker tells it from others.
    path "carnet/cluster" {
      capabilities = ["read", "write"]
    }
  }
}
