package loadreport_test

import (
	"math"
	"testing"

	orcapb "github.com/cncf/xds/go/xds/data/orca/v3"
	"google.golang.org/protobuf/proto"

	"github.com/usherlb/usher/loadreport"
)

func TestORCARoundTripDoesNotAllocate(t *testing.T) {
	expected := loadreport.ORCAReport{Utilization: 1.5, RPS: 200, EPS: 3}
	var message orcapb.OrcaLoadReport
	if err := proto.Unmarshal(expected.Append(nil), &message); err != nil || message.GetApplicationUtilization() != 1.5 || message.GetRpsFractional() != 200 || message.GetEps() != 3 {
		t.Errorf("generated code reads %v, %v", &message, err)
	}
	header := expected.Header()
	allocationCount := testing.AllocsPerRun(10, func() {
		if actual, err := loadreport.ParseORCAHeader(header); actual != expected || err != nil {
			t.Errorf("ParseORCAHeader = %+v, %v", actual, err)
		}
	})
	if allocationCount != 0 {
		t.Errorf("parsing allocates %v times", allocationCount)
	}
	for _, value := range []string{"!", "MQ"} {
		if _, err := loadreport.ParseORCAHeader(value); err == nil {
			t.Errorf("ParseORCAHeader(%q) succeeded", value)
		}
	}
}

func FuzzParseORCAAgreesWithGeneratedCode(f *testing.F) {
	for _, message := range []*orcapb.OrcaLoadReport{
		{CpuUtilization: 0.5, RpsFractional: 10, NamedMetrics: map[string]float64{"queue": 3}},
		{CpuUtilization: 0.5, ApplicationUtilization: 2, Eps: 1},
		{ApplicationUtilization: math.NaN(), RpsFractional: math.Inf(1), Eps: -1},
	} {
		encoded, _ := proto.Marshal(message)
		f.Add(encoded)
	}
	sanitize := func(value float64) float64 {
		if value > 0 && !math.IsInf(value, 0) {
			return value
		}
		return 0
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		actual, err := loadreport.ParseORCA(encoded)
		var message orcapb.OrcaLoadReport
		if len(encoded) > 1024 || proto.Unmarshal(encoded, &message) != nil {
			return
		}
		expected := loadreport.ORCAReport{
			Utilization: sanitize(message.GetApplicationUtilization()), RPS: sanitize(message.GetRpsFractional()), EPS: sanitize(message.GetEps()),
		}
		if expected.Utilization == 0 {
			expected.Utilization = sanitize(message.GetCpuUtilization())
		}
		if actual != expected || err != nil {
			t.Errorf("ParseORCA = %+v, %v; expected %+v", actual, err, expected)
		}
	})
}

func TestIsShedNeedsTheInstanceIDLast(t *testing.T) {
	if !loadreport.IsShed("a", "b", "a") || loadreport.IsShed("a", "a", "false") || loadreport.IsShed("a") || loadreport.IsShed("", "") {
		t.Error("IsShed does not compare the last value with a non-empty id")
	}
}
