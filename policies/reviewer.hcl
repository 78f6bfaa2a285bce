# For `skillkey approve`, which writes an approval's policies and token role.
# Vault cannot limit what a policy says, so guard this token as you would an admin's.

path "sys/policies/acl/skill_*" {
  capabilities = ["create", "update"]
}

path "auth/token/roles/skill_*" {
  capabilities = ["create"]
}
