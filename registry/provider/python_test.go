package provider

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/usherlb/usher/internal/testutil"
	"github.com/usherlb/usher/zoo/zootest"
)

func TestAPythonServerCanFollowTheWireFormat(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	const python = "/usr/bin/python3"
	zootest.Need(t, python)
	if err := exec.Command(python, "-c", "import grpc, kazoo").Run(); err != nil && os.Getenv("CI") != "true" {
		t.Skip("this test needs python3-grpcio and python3-kazoo")
	}
	zk := zootest.Start(t)
	cmd := exec.CommandContext(t.Context(), python, "testdata/python_server.py", zk, service)
	cmd.Stderr = t.Output()
	input := testutil.Must(cmd.StdinPipe())
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { input.Close(); _ = cmd.Wait() })

	instance := waitForView(t, connectRegistry(t, zk), hasInstanceCount(1)).Instances[0]
	if !instance.Probe {
		t.Errorf("instance = %+v", instance)
	}
	conn := testutil.Must(grpc.NewClient(instance.Address, plaintext))
	defer conn.Close()
	s := &server{client: testpb.NewTestServiceClient(conn)}
	probes := openProbes(t, conn)
	if actual := testutil.Must(sendProbe(probes)); actual.Latency != 0 {
		t.Errorf("before any call the probe reports %+v", actual)
	}
	onResponse := s.call(t, codes.Internal)
	if actual := testutil.Must(sendProbe(probes)); actual != onResponse || actual.ErrorRate != 0.031 {
		t.Errorf("after a failure the response reports %+v and the probe %+v", onResponse, actual)
	}
	testutil.Must(s.client.UnaryCall(t.Context(), &testpb.SimpleRequest{}))
	if actual := testutil.Must(sendProbe(probes)); actual.Latency < 4*time.Millisecond || actual.InFlight != 0 {
		t.Errorf("after a call of 5 ms the probe reports %+v", actual)
	}
}
