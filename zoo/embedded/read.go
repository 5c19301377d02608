package embedded

import (
	"path"
	"strings"

	"github.com/usherlb/usher/zoo/internal/wire"
)

// maxMultiReadBytes bounds the reply to one multiRead, whose steps may all name the same large node.
const maxMultiReadBytes = 16 << 20

func (s *Server) exists(c *conn, r *request) (wire.Record, code) {
	if r.watch {
		s.addWatch(c, watch{dataWatch, r.path})
	}
	if s.tree.nodes[r.path] == nil {
		return nil, codeNoNode
	}
	return s.tree.appendStat(nil, r.path), codeOK
}

func (s *Server) getData(c *conn, r *request) (wire.Record, code) {
	n, result := s.tree.find(c.ids, r.path, permRead)
	if result != codeOK {
		return nil, result
	}
	if r.watch {
		s.addWatch(c, watch{dataWatch, r.path})
	}
	return s.tree.appendStat(wire.Record{}.Buffer(n.data), r.path), codeOK
}

func (s *Server) getChildren(c *conn, r *request) (wire.Record, code) {
	if _, result := s.tree.find(c.ids, r.path, permRead); result != codeOK {
		return nil, result
	}
	if r.watch {
		s.addWatch(c, watch{childWatch, r.path})
	}
	names := s.tree.children[r.path]
	body := wire.Record{}.Int32(int32(len(names)))
	for name := range names {
		body = body.Text(name)
	}
	if r.op == wire.OpGetChildren2 {
		body = s.tree.appendStat(body, r.path)
	}
	return body, codeOK
}

func (s *Server) getACL(c *conn, r *request) (wire.Record, code) {
	n, result := s.tree.find(c.ids, r.path, permRead|permAdmin)
	if result != codeOK {
		return nil, result
	}
	return s.tree.appendStat(appendACL(nil, c.ids.redactACL(n.acl)), r.path), codeOK
}

// multiRead performs getData and getChildren steps. Each fails independently of the others.
func (s *Server) multiRead(c *conn, steps []request) (wire.Record, code) {
	var body wire.Record
	for _, step := range steps {
		reply, result := s.executeRequest(c, &step)
		if result == codeOK {
			body = append(body.Int32(step.op).Bool(false).Int32(0), reply...)
		} else {
			body = appendStepError(body, result)
		}
		if len(body) > maxMultiReadBytes {
			return nil, codeBadArguments
		}
	}
	return endMulti(body), codeOK
}

// getEphemerals lists the ephemeral nodes of the session whose paths have the prefix r.path.
func (s *Server) getEphemerals(c *conn, r *request) wire.Record {
	var paths wire.Record
	var pathCount int32
	for ephemeralPath := range s.tree.ephemerals[c.session.ID] {
		if strings.HasPrefix(ephemeralPath, r.path) {
			paths = paths.Text(ephemeralPath)
			pathCount++
		}
	}
	return append(wire.Record{}.Int32(pathCount), paths...)
}

func (s *Server) getAllChildrenNumber(c *conn, r *request) (wire.Record, code) {
	if _, result := s.tree.find(c.ids, r.path, permRead); result != codeOK {
		return nil, result
	}
	return wire.Record{}.Int32(s.tree.countDescendants(r.path)), codeOK
}

func (t *tree) countDescendants(parent string) (count int32) {
	for name := range t.children[parent] {
		count += 1 + t.countDescendants(path.Join(parent, name))
	}
	return count
}

// encodeUsers returns the reply to whoAmI: the scheme and user of each identity, without its password hash.
func encodeUsers(ids identities) wire.Record {
	body := wire.Record{}.Int32(int32(len(ids)))
	for _, id := range ids {
		user, _, _ := strings.Cut(id, ":")
		body = body.Text("digest").Text(user)
	}
	return body
}
