# For `skillkey revoke --direct`, which cuts a skill while the broker is down.
# It only takes access away: it can mint nothing, and write no policy and no role.

path "auth/token/lookup-self" {
  capabilities = ["read"]
}

path "sys/policies/acl/" {
  capabilities = ["list"]
}

path "sys/policies/acl/skill_*" {
  capabilities = ["read", "delete"]
}

path "auth/token/roles/" {
  capabilities = ["list"]
}

path "auth/token/roles/skill_*" {
  capabilities = ["read", "delete"]
}

path "sys/leases/lookup/auth/token/create/" {
  capabilities = ["list", "sudo"]
}

path "sys/leases/lookup/auth/token/create/skill_*" {
  capabilities = ["list", "sudo"]
}

path "sys/leases/revoke-prefix/auth/token/create/skill_*" {
  capabilities = ["update", "sudo"]
}

# The note from which the broker learns of the revocation.
path "skillkey-skill-revocations/*" {
  capabilities = ["create"]
}
