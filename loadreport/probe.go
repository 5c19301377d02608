package loadreport

// ProbeMethod is the method at which an instance registered with "probe":true reports its load on demand.
//
// Over gRPC it is a bidirectional stream, on which each empty request is answered immediately with one Report.
// Over HTTP, a GET of this path is answered with status 204 and the header HeaderName.
const ProbeMethod = "/usher.v1.Load/Probe"
