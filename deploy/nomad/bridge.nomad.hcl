# Carnet's bridge: it pushes this region's keys to the broker and reports stops. docs/guides/nomad.md sets it up.

variable "url" {
  type        = string
  description = "The broker's URL"
}

variable "source" {
  type        = string
  description = "This region's name under `sources` in the policy"
}

variable "attestor" {
  type        = string
  description = "That source's `reported_by`"
}

variable "driver" {
  type        = string
  default     = "docker"
  description = "docker or podman, with `image`; exec or raw_exec, with `command`"
}

variable "image" {
  type        = string
  default     = ""
  description = "An image built from Carnet's Dockerfile"
}

variable "command" {
  type        = string
  default     = "/usr/local/bin/carnet"
  description = "Where `carnet` is installed on the clients, if there is no image"
}

locals {
  args = ["bridge", "nomad", "--url", var.url, "--source", var.source, "--attestor", var.attestor]
}

job "carnet-bridge" {
  # Whoever may submit jobs or read variables here can speak for the whole cluster.
  namespace = "carnet"
  priority  = 80

  group "bridge" {
    # Both do all the work, and share one key in the variable carnet/bridge.
    count = 2

    restart {
      attempts = 3
      interval = "5m"
      delay    = "15s"
      mode     = "delay"
    }

    task "bridge" {
      driver = var.driver

      dynamic "config" {
        for_each = var.image == "" ? [] : [var.image]
        content {
          image = config.value
          args  = local.args
        }
      }

      dynamic "config" {
        for_each = var.image == "" ? [var.command] : []
        content {
          command = config.value
          args    = local.args
        }
      }

      # The task's own token, to which bridge.policy.hcl is attached.
      identity {
        env = true
      }

      env {
        NOMAD_ADDR = "unix://${NOMAD_SECRETS_DIR}/api.sock"
      }

      # Needed until the first attestation, and after an eviction.
      template {
        destination = "secrets/bridge.env"
        env         = true
        data        = <<-EOT
          {{ if nomadVarExists "nomad/jobs/carnet-bridge" }}
          {{ with nomadVar "nomad/jobs/carnet-bridge" }}CARNET_JOIN_TOKEN={{ .join_token }}{{ end }}
          {{ end }}
        EOT
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}
