package wire

import (
	"errors"
	"fmt"
	"strings"
)

// CheckPath applies ZooKeeper's rules for the path of a node.
func CheckPath(path string) error {
	if !strings.HasPrefix(path, "/") {
		return errors.New("it must start with /")
	}
	if path == "/" {
		return nil
	}
	for name := range strings.SplitSeq(path[1:], "/") {
		if !IsChildName(name) {
			return fmt.Errorf("%q is not a node name", name)
		}
	}
	for _, r := range path {
		// ZooKeeper checks UTF-16 units, so it rejects everything above U+FFFF too. Bad UTF-8 reads as U+FFFD.
		if r < 0x20 || 0x7f <= r && r <= 0x9f || 0xd800 <= r && r <= 0xf8ff || r >= 0xfff0 {
			return fmt.Errorf("ZooKeeper does not allow %U", r)
		}
	}
	return nil
}

// IsChildName reports whether name, joined to a node's path, can only name a child of that node.
func IsChildName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.Contains(name, "/")
}
