package hdfs

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"

	gohdfs "github.com/colinmarc/hdfs/v2"
)

// An attempt fails in one of three ways. A fault or a bare errno is final. A
// notYet is worth repeating. Anything else is a broken connection to the
// namenode, and the call may or may not have taken effect.
type (
	fault struct {
		errno syscall.Errno
		text  string
	}
	notYet struct{ text string }
)

func (f fault) Error() string  { return f.text }
func (f fault) Unwrap() error  { return f.errno }
func (n notYet) Error() string { return n.text }

func isFinal(err error) bool {
	switch err.(type) { //nolint:errorlint // A broken connection wraps an errno too.
	case fault, syscall.Errno:
		return true
	}
	return false
}

var errnos = map[string]syscall.Errno{
	"AccessControlException":           syscall.EACCES,
	"AlreadyBeingCreatedException":     syscall.EWOULDBLOCK,
	"DSQuotaExceededException":         syscall.EDQUOT,
	"FileAlreadyExistsException":       syscall.EEXIST,
	"FileNotFoundException":            syscall.ENOENT,
	"InvalidPathException":             syscall.EINVAL,
	"LeaseExpiredException":            syscall.ENOLCK,
	"NSQuotaExceededException":         syscall.EDQUOT,
	"ParentNotDirectoryException":      syscall.ENOTDIR,
	"PathComponentTooLongException":    syscall.ENAMETOOLONG,
	"PathIsNotEmptyDirectoryException": syscall.ENOTEMPTY,
	"RecoveryInProgressException":      syscall.EWOULDBLOCK,
	"SnapshotAccessControlException":   syscall.EROFS,
	"UnresolvedLinkException":          syscall.ELOOP,
	"UnresolvedPathException":          syscall.ELOOP,
}

// explain sorts the library's errors into the three kinds.
func explain(err error) error {
	if wrapped, ok := err.(*fs.PathError); ok { //nolint:errorlint // Only the library's own layer comes off.
		err = wrapped.Err
	}
	//nolint:errorlint // The library returns these bare, for what the namenode said.
	switch err {
	case fs.ErrNotExist:
		return syscall.ENOENT
	case fs.ErrExist:
		return syscall.EEXIST
	case fs.ErrPermission:
		return syscall.EACCES
	case fs.ErrInvalid:
		return syscall.EINVAL
	}
	var remote gohdfs.Error
	if !errors.As(err, &remote) {
		return err
	}
	class := remote.Exception()[strings.LastIndexAny(remote.Exception(), ".$")+1:]
	text, _, _ := strings.Cut(remote.Message(), "\n")
	errno, known := errnos[class]
	switch {
	case class == "ObserverRetryOnActiveException":
		return errors.New(text)
	case class == "RetriableException", class == "SafeModeException", class == "NotReplicatedYetException":
		return notYet{text}
	case errno == syscall.EACCES && strings.Contains(text, "is not a directory"):
		errno = syscall.ENOTDIR
	case !known:
		errno, text = syscall.EIO, class+": "+text
	}
	return fault{errno, text}
}

// fromDatanode explains an error that says nothing of the namenode's health.
func fromDatanode(err error) error {
	if err = explain(err); err == nil || isFinal(err) && !errors.Is(err, syscall.EIO) {
		return err
	}
	return notYet{err.Error()}
}

func isMissing(err error) bool {
	return isFinal(err) && (errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOTDIR))
}
