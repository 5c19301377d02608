package diagnose

import (
	"context"
	"fmt"
	"slices"

	"github.com/usherlb/usher/internal/admin"
	"github.com/usherlb/usher/zoo"
)

// CheckEnsemble reports servers that are unreachable, read-only or not part of one ensemble.
func (r *Report) CheckEnsemble(ctx context.Context, client *zoo.Client) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	r.Ensemble = admin.QueryServers(ctx, client)
	for _, m := range r.Ensemble {
		switch {
		case m.Error != "":
			r.AddProblem(KindEnsemble, fmt.Sprintf("ZooKeeper at %s: %s", m.Address, m.Error),
				"start that server, or read its log; an ensemble works only while more than half of its servers do")
		case m.Role == "read-only":
			r.AddProblem(KindEnsemble, fmt.Sprintf("ZooKeeper at %s is read-only, having lost its quorum", m.Address),
				"restore the other servers, or the network to them")
		}
	}
	if len(r.Ensemble) > 1 && slices.ContainsFunc(r.Ensemble, func(m admin.ServerStatus) bool { return m.Role == "standalone" }) {
		r.AddProblem(KindEnsemble, "a standalone server is listed together with others, so clients may see different registries",
			"give every server the same server.N lines in zoo.cfg, or list only one in --zk")
	}
}
