package loadreport

import "google.golang.org/protobuf/encoding/protowire"

// fieldInstanceID is set only in probe replies. It is not part of Report, which most responses carry.
const fieldInstanceID protowire.Number = 4

// AppendInstanceID appends the field instance_id to an encoded report, unless id is empty.
func AppendInstanceID(report []byte, id string) []byte {
	if id == "" {
		return report
	}
	return protowire.AppendString(protowire.AppendTag(report, fieldInstanceID, protowire.BytesType), id)
}

// ParseInstanceID returns the field instance_id of an encoded report, or "" if it is absent or malformed.
func ParseInstanceID(report []byte) string {
	for len(report) > 0 {
		field, kind, size := protowire.ConsumeField(report)
		if size < 0 {
			return ""
		}
		if field == fieldInstanceID && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(report)
			id, _ := protowire.ConsumeString(report[tagSize:])
			return id
		}
		report = report[size:]
	}
	return ""
}
