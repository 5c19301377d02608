package wire

// Operation codes.
const (
	OpCreate               int32 = 1
	OpDelete               int32 = 2
	OpExists               int32 = 3
	OpGetData              int32 = 4
	OpSetData              int32 = 5
	OpGetACL               int32 = 6
	OpSetACL               int32 = 7
	OpGetChildren          int32 = 8
	OpSync                 int32 = 9
	OpPing                 int32 = 11
	OpGetChildren2         int32 = 12
	OpCheck                int32 = 13
	OpMulti                int32 = 14
	OpCreate2              int32 = 15
	OpCheckWatches         int32 = 17
	OpRemoveWatches        int32 = 18
	OpCreateContainer      int32 = 19
	OpMultiRead            int32 = 22
	OpAuth                 int32 = 100
	OpSetWatches           int32 = 101
	OpGetEphemerals        int32 = 103
	OpGetAllChildrenNumber int32 = 104
	OpSetWatches2          int32 = 105
	OpAddWatch             int32 = 106
	OpWhoAmI               int32 = 107
	OpClose                int32 = -11
	OpError                int32 = -1
)

// Session holds the session parameters of a handshake. In a request, ID 0 requests a new
// session; in a response, it means that the session has expired.
type Session struct {
	TimeoutMillis int32
	ID            int64
	Password      []byte
}

// ConnectRequest encodes a client's first frame.
func ConnectRequest(lastZxid int64, s Session) Record {
	return Record{}.Int32(0).Int64(lastZxid).appendSession(s)
}

// ConnectResponse encodes a server's first frame.
func ConnectResponse(s Session) Record { return Record{}.Int32(0).appendSession(s) }

// ParseConnectRequest decodes a client's first frame, with or without the
// trailing read-only flag, which go-zookeeper omits.
func ParseConnectRequest(frame []byte) (lastZxid int64, s Session, err error) {
	d := NewDecoder(frame)
	d.Int32() // protocol version
	lastZxid, s = d.Int64(), d.decodeSession()
	return lastZxid, s, d.Err()
}

// ParseConnectResponse decodes a server's first frame.
func ParseConnectResponse(frame []byte) (Session, error) {
	d := NewDecoder(frame)
	d.Int32() // protocol version
	s := d.decodeSession()
	return s, d.Err()
}

func (r Record) appendSession(s Session) Record {
	const readOnly = false
	return r.Int32(s.TimeoutMillis).Int64(s.ID).Buffer(s.Password).Bool(readOnly)
}

func (d *Decoder) decodeSession() Session {
	return Session{TimeoutMillis: d.Int32(), ID: d.Int64(), Password: d.Buffer()}
}
