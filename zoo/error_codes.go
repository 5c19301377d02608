package zoo

import (
	"errors"
	"fmt"
	"slices"

	"github.com/go-zookeeper/zk"
)

// retryRule is the client's reaction to a server error code. With the zero value, the caller gets the error.
type retryRule int

const (
	// retryAfterBackoff resends the request on the same connection. The server has not applied it.
	retryAfterBackoff retryRule = iota + 1
	// retryAfterReconnect closes the connection and treats the reply as lost.
	retryAfterReconnect
)

const codeAuthRequired errorCode = -124

// errorCode is the error field of a reply, a KeeperException.Code in Apache ZooKeeper.
type errorCode int32

type errorCodeInfo struct {
	name string
	rule retryRule
	// cause describes the code, and is the target for errors.Is.
	cause error
	// libraryError is the value that go-zookeeper returns for the code, if it has one.
	libraryError error
}

var errorCodes = map[errorCode]errorCodeInfo{
	-1:   {name: "SystemError", cause: errors.New("the server had an internal error")},
	-2:   {name: "RuntimeInconsistency", cause: errors.New("the server found a runtime inconsistency")},
	-3:   {name: "DataInconsistency", cause: errors.New("the server found its data inconsistent")},
	-4:   {name: "ConnectionLoss", rule: retryAfterReconnect, cause: errNoReply},
	-5:   {name: "MarshallingError", cause: errors.New("the server could not decode the request or encode its reply")},
	-6:   {name: "Unimplemented", cause: errors.New("the server does not implement the operation")},
	-7:   {name: "OperationTimeout", rule: retryAfterReconnect, cause: errNoReply},
	-8:   {name: "BadArguments", cause: zk.ErrBadArguments, libraryError: zk.ErrBadArguments},
	-12:  {name: "UnknownSession", rule: retryAfterReconnect, cause: errNoReply},
	-13:  {name: "NewConfigNoQuorum", rule: retryAfterBackoff, cause: errors.New("the ensemble's new configuration has no quorum")},
	-14:  {name: "ReconfigInProgress", rule: retryAfterBackoff, cause: errors.New("the ensemble is being reconfigured")},
	-100: {name: "APIError", cause: zk.ErrAPIError, libraryError: zk.ErrAPIError},
	-101: {name: "NoNode", cause: ErrNoNode, libraryError: zk.ErrNoNode},
	-102: {name: "NoAuth", cause: ErrNoAuth, libraryError: zk.ErrNoAuth},
	-103: {name: "BadVersion", cause: ErrBadVersion, libraryError: zk.ErrBadVersion},
	-108: {name: "NoChildrenForEphemerals", cause: zk.ErrNoChildrenForEphemerals, libraryError: zk.ErrNoChildrenForEphemerals},
	-110: {name: "NodeExists", cause: ErrNodeExists, libraryError: zk.ErrNodeExists},
	-111: {name: "NotEmpty", cause: ErrNotEmpty, libraryError: zk.ErrNotEmpty},
	-112: {name: "SessionExpired", rule: retryAfterReconnect, cause: errNoReply, libraryError: zk.ErrSessionExpired},
	-113: {name: "InvalidCallback", cause: errors.New("the request's callback is invalid")},
	-114: {name: "InvalidACL", cause: zk.ErrInvalidACL, libraryError: zk.ErrInvalidACL},
	-115: {name: "AuthFailed", cause: zk.ErrAuthFailed, libraryError: zk.ErrAuthFailed},
	-118: {name: "SessionMoved", rule: retryAfterReconnect, cause: errNoReply, libraryError: zk.ErrSessionMoved},
	-119: {name: "NotReadOnly", rule: retryAfterReconnect, cause: errNoReply},
	-120: {name: "EphemeralOnLocalSession", cause: errors.New("a local session cannot create ephemeral nodes: set localSessionsUpgradingEnabled on the server")},
	-121: {name: "NoWatcher", cause: errors.New("the watch does not exist")},
	-122: {name: "RequestTimeout", rule: retryAfterReconnect, cause: errNoReply},
	-123: {name: "ReconfigDisabled", cause: zk.ErrReconfigDisabled, libraryError: zk.ErrReconfigDisabled},
	-124: {name: "SessionClosedRequireAuth", cause: ErrAuthRequired},
	-125: {name: "QuotaExceeded", cause: ErrQuotaExceeded},
	-127: {name: "Throttled", rule: retryAfterBackoff, cause: errors.New("the server is overloaded")},
}

func (c errorCode) String() string {
	info, isKnown := errorCodes[c]
	if !isKnown {
		return fmt.Sprintf("error code %d", int32(c))
	}
	return fmt.Sprintf("%s, error code %d", info.name, int32(c))
}

// toError returns the error that callers get for c.
func (c errorCode) toError() error {
	cause := errorCodes[c].cause
	switch {
	case cause == nil:
		return fmt.Errorf("the server returned the unknown %v", c)
	case slices.Contains([]error{ErrNoNode, ErrNoAuth, ErrBadVersion, ErrNodeExists, ErrNotEmpty, errNoReply}, cause):
		return cause // These are ordinary results, which need no code.
	default:
		return fmt.Errorf("%w (%v)", cause, c)
	}
}

// findErrorCode returns the server's code for an error of go-zookeeper, or 0 if there is none.
func findErrorCode(libraryError error) errorCode {
	if libraryError == nil {
		return 0
	}
	for code, info := range errorCodes {
		if info.libraryError != nil && errors.Is(libraryError, info.libraryError) {
			return code
		}
	}
	// go-zookeeper exposes every other code only in the text of its error.
	var code int32
	_, _ = fmt.Sscanf(libraryError.Error(), "unknown error: %d", &code) // Any other text leaves code 0.
	return errorCode(code)
}
