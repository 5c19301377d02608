package loadreport_test

import (
	"testing"

	"github.com/usherlb/usher/loadreport"
)

func TestInstanceIDFollowsAReport(t *testing.T) {
	report := loadreport.Report{InFlight: 3}
	encoded := loadreport.AppendInstanceID(report.Append(nil), "orders.1")
	if actual, err := loadreport.Parse(encoded); err != nil || actual != report {
		t.Errorf("Parse = %+v, %v; expected %+v", actual, err, report)
	}
	if id := loadreport.ParseInstanceID(encoded); id != "orders.1" {
		t.Errorf("ParseInstanceID = %q", id)
	}
	for size := range len(encoded) {
		if id := loadreport.ParseInstanceID(encoded[:size]); id != "" {
			t.Errorf("ParseInstanceID of the first %d bytes = %q", size, id)
		}
	}
}
