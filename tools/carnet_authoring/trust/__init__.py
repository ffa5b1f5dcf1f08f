"""What each cloud must be told in order to trust Carnet, worked out from a policy.

`targets` lists who needs trust; `aws`, `gcp` and `azure` turn that into each cloud's own objects; and
`cloudformation` and `terraform` write those out. The stand-in clouds enforce the same objects.
"""
