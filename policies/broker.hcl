# The running broker. It mints through skills' roles and removes them, and can write no policy and
# no role: together with minting, either would make it Vault's admin.

path "auth/token/create/skill_*" {
  capabilities = ["update"]
}

path "auth/token/lookup-self" {
  capabilities = ["read"]
}

# Vault cannot limit these three to our tokens. The broker revokes an accessor only if it minted
# the token itself, or has looked it up and found it under one of its roles.
path "auth/token/accessors" {
  capabilities = ["list", "sudo"]
}

path "auth/token/lookup-accessor" {
  capabilities = ["update"]
}

path "auth/token/revoke-accessor" {
  capabilities = ["update"]
}

# Finding, reading back and removing what approvals consist of.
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

# For receipts: which paths give dynamic secrets, and whether a lease has gone.
path "sys/mounts" {
  capabilities = ["read"]
}

path "sys/leases/lookup" {
  capabilities       = ["update"]
  allowed_parameters = { "lease_id" = [] }
}

# Matching what it knows with the hashes in the audit log.
path "sys/audit" {
  capabilities = ["read", "sudo"]
}

path "sys/audit-hash/*" {
  capabilities = ["update"]
}

# Each revocation is noted here too, and can be neither changed nor removed.
path "skillkey-skill-revocations/*" {
  capabilities = ["create", "read", "list"]
}
