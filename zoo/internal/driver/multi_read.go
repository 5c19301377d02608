package driver

import (
	"fmt"

	"github.com/go-zookeeper/zk"

	"github.com/usherlb/usher/zoo/internal/wire"
)

// NodeData is one result of ReadAndWatch. Data and Stat are set only if Found is true.
type NodeData struct {
	Found bool
	Data  []byte
	Stat  zk.Stat
}

// ReadAndWatch reads paths atomically, and sets a data watch on each node that it could read.
// It takes two round trips, and needs ZooKeeper 3.6. conn must run on a [Conn].
func ReadAndWatch(conn *zk.Conn, paths []string) ([]NodeData, error) {
	nodes, err := multiRead(conn, paths)
	if err != nil {
		return nil, err
	}
	var foundPaths []string
	var maxZxid int64
	for i, node := range nodes {
		if node.Found {
			foundPaths, maxZxid = append(foundPaths, paths[i]), max(maxZxid, node.Stat.Mzxid)
		}
	}
	return nodes, setDataWatches(conn, foundPaths, maxZxid)
}

// multiRead reads paths atomically. The operation cannot set watches.
func multiRead(conn *zk.Conn, paths []string) ([]NodeData, error) {
	var request wire.Record
	for _, path := range paths {
		request = request.Int32(wire.OpGetData).Bool(false).Int32(-1).Text(path).Bool(false)
	}
	d, err := callRaw(conn, wire.OpMultiRead, request.Int32(-1).Bool(true).Int32(-1))
	if err != nil {
		return nil, err
	}
	nodes := make([]NodeData, len(paths))
	for i := range nodes {
		op, isLast, _ := d.Int32(), d.Bool(), d.Int32()
		switch {
		case isLast || op != wire.OpGetData && op != wire.OpError:
			return nil, fmt.Errorf("%w: multiRead result %d of %d has operation %d", ErrInvalidResponse, i+1, len(paths), op)
		case op == wire.OpError:
			d.Int32() // the error code
		default:
			nodes[i] = NodeData{Found: true, Data: d.Buffer(), Stat: zk.Stat{
				Czxid: d.Int64(), Mzxid: d.Int64(), Ctime: d.Int64(), Mtime: d.Int64(),
				Version: d.Int32(), Cversion: d.Int32(), Aversion: d.Int32(), EphemeralOwner: d.Int64(),
				DataLength: d.Int32(), NumChildren: d.Int32(), Pzxid: d.Int64(),
			}}
		}
	}
	return nodes, d.Err()
}

// setDataWatches watches paths. The watch of a node that is missing, or was set after seenZxid, fires immediately.
func setDataWatches(conn *zk.Conn, paths []string, seenZxid int64) error {
	request := wire.Record{}.Int64(seenZxid).Int32(int32(len(paths)))
	for _, path := range paths {
		request = request.Text(path)
	}
	const existWatchCount, childWatchCount = 0, 0
	_, err := callRaw(conn, wire.OpSetWatches, request.Int32(existWatchCount).Int32(childWatchCount))
	return err
}
