package loadreport

// IsServerError reports whether a gRPC status code counts toward the error rate of the server that sent it.
// Servers and clients must agree on this, or their error rates would differ.
func IsServerError(grpcCode uint32) bool {
	const unknown, resourceExhausted, unimplemented, internal, unavailable, dataLoss = 2, 8, 12, 13, 14, 15
	switch grpcCode {
	case unknown, resourceExhausted, unimplemented, internal, unavailable, dataLoss:
		return true
	default:
		return false
	}
}
