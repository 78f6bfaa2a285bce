# For `skillkey reconcile --export`, which compares a ledger export with Vault and does not ask the
# broker. It changes nothing and reads no secret.

path "auth/token/accessors" {
  capabilities = ["list", "sudo"]
}

path "auth/token/lookup-accessor" {
  capabilities = ["update"]
}

path "sys/policies/acl/" {
  capabilities = ["list"]
}

path "sys/policies/acl/skill_*" {
  capabilities = ["read"]
}

path "auth/token/roles/" {
  capabilities = ["list"]
}

path "auth/token/roles/skill_*" {
  capabilities = ["read"]
}

path "sys/leases/lookup/auth/token/create/" {
  capabilities = ["list", "sudo"]
}
