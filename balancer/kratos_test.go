package balancer_test

import (
	"testing"

	"github.com/usherlb/usher/balancer/kratos"
	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo"
)

func TestKratosTargets(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	for _, version := range []string{"v1", "v2"} {
		document := `{"id":"` + version + `","name":"orders","version":"` + version + `","metadata":{},` +
			`"endpoints":["http://127.0.0.1:1","grpc://` + startDubboProvider(t, version) + `?isSecure=false"]}`
		testutil.Must(c.zk.Create(testutil.NewContext(t, testutil.Timeout), "/microservices/orders/"+version, []byte(document), zoo.Ephemeral, zoo.WithParents()))
	}
	dialURL(t, "kratos://"+c.servers+"/orders?version=v1").assertReplies("v1[]")
	newClient(t, testutil.Must(kratos.NewClient(connectRegistry(t, c.servers), "orders?version=v2", plaintext))).assertReplies("v2[]")
}
