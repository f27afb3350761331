package store

import "carbonfs/store/internal/account"

// UserName returns the name of a user of this host, or "". Unlike os/user in a
// static binary, it knows the accounts of LDAP and SSSD too.
func UserName(uid int) string { return account.UserName(uid) }
