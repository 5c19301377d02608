package loadreport

import (
	"encoding/base64"
	"fmt"
	"math"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	// ORCAHeader is the gRPC trailer and the HTTP response header that carries an ORCAReport.
	ORCAHeader = "endpoint-load-metrics-bin"
	// ORCAMethod is the server stream that carries out-of-band ORCA reports.
	ORCAMethod = "/xds.service.orca.v3.OpenRcaService/StreamCoreMetrics"
)

// Field numbers of xds.data.orca.v3.OrcaLoadReport.
const (
	fieldCPUUtilization         protowire.Number = 1
	fieldRPS                    protowire.Number = 6 // rps_fractional
	fieldEPS                    protowire.Number = 7
	fieldApplicationUtilization protowire.Number = 9
)

// maxORCASize leaves room for a few dozen named metrics.
const maxORCASize = 1536

var errORCATooLarge = fmt.Errorf("loadreport: ORCA report is over %d bytes", maxORCASize)

// ORCAReport holds the fields of xds.data.orca.v3.OrcaLoadReport from which weighted_round_robin computes a weight
// (gRFC A58). Each is finite and not negative, and 0 means unknown.
type ORCAReport struct {
	// Utilization is application_utilization, or cpu_utilization in its absence. It may exceed 1.
	Utilization float64
	// RPS and EPS are the requests and the errors per second.
	RPS, EPS float64
}

// Append appends the encoded report to b.
func (r ORCAReport) Append(b []byte) []byte {
	b = appendDouble(b, fieldRPS, r.RPS)
	b = appendDouble(b, fieldEPS, r.EPS)
	return appendDouble(b, fieldApplicationUtilization, r.Utilization)
}

func appendDouble(b []byte, field protowire.Number, value float64) []byte {
	if !isPositiveFinite(value) {
		return b
	}
	return protowire.AppendFixed64(protowire.AppendTag(b, field, protowire.Fixed64Type), math.Float64bits(value))
}

func isPositiveFinite(value float64) bool { return value > 0 && value <= math.MaxFloat64 }

// ParseORCA decodes a report in the binary form that grpc-go returns in metadata. It skips other fields, reads a
// negative or non-finite value as 0, and does not allocate.
func ParseORCA[T string | []byte](b T) (ORCAReport, error) {
	if len(b) > maxORCASize {
		return ORCAReport{}, errORCATooLarge
	}
	var buf [maxORCASize]byte
	rest := buf[:copy(buf[:], b)]

	var doubles [fieldApplicationUtilization + 1]float64 // by field number
	for len(rest) > 0 {
		field, kind, size := protowire.ConsumeField(rest)
		if size < 0 || !field.IsValid() {
			return ORCAReport{}, errMalformed
		}
		if kind == protowire.Fixed64Type && int(field) < len(doubles) {
			bits, _ := protowire.ConsumeFixed64(rest[size-protowire.SizeFixed64():])
			doubles[field] = math.Float64frombits(bits)
			if !isPositiveFinite(doubles[field]) {
				doubles[field] = 0
			}
		}
		rest = rest[size:]
	}
	r := ORCAReport{Utilization: doubles[fieldApplicationUtilization], RPS: doubles[fieldRPS], EPS: doubles[fieldEPS]}
	if r.Utilization == 0 {
		r.Utilization = doubles[fieldCPUUtilization]
	}
	return r, nil
}

// Header returns the report as a value of the header ORCAHeader, in unpadded base64.
func (r ORCAReport) Header() string {
	var buf [32]byte
	return base64.RawStdEncoding.EncodeToString(r.Append(buf[:0]))
}

// ParseORCAHeader decodes a value of the header ORCAHeader, in base64 with or without padding. It does not allocate.
func ParseORCAHeader(value string) (ORCAReport, error) {
	var text [maxORCASize / 3 * 4]byte
	var buf [maxORCASize]byte
	value = strings.TrimRight(strings.TrimSpace(value), "=")
	if len(value) > len(text) {
		return ORCAReport{}, errORCATooLarge
	}
	encoded, err := base64.RawStdEncoding.AppendDecode(buf[:0], text[:copy(text[:], value)])
	if err != nil {
		return ORCAReport{}, errNotBase64
	}
	return ParseORCA(encoded)
}
