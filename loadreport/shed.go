package loadreport

// ShedHeader marks a call that an overloaded server refused before processing it, and that is therefore safe to
// retry. It is a trailer beside the gRPC status UNAVAILABLE, or a response header beside the HTTP status 503.
//
// Its value is the id in the server's znode. A server that forwards another server's response therefore cannot mark
// its own call by accident.
const ShedHeader = "usher-shed"

// TimeoutHeader is the HTTP request header that holds the milliseconds for which the client waits for the response.
const TimeoutHeader = "usher-timeout-ms"

// IsShed reports whether values, those of ShedHeader in a response with UNAVAILABLE or 503, mark the call as refused
// by the instance with instanceID. Only the last value counts, because a gRPC server can append to a trailer but
// cannot remove it.
func IsShed(instanceID string, values ...string) bool {
	return instanceID != "" && len(values) > 0 && values[len(values)-1] == instanceID
}
