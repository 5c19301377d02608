//go:build unix

package faults

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/usherlb/usher/internal/testutil"
)

func TestRollingRestartOfServersAndGateways(t *testing.T) {
	d := newDeployment(t).start()
	for _, p := range append(d.servers, d.gateways...) {
		p.restart()
		d.waitForRecovery()
	}
	d.load.stopAndVerify()
}

func TestKilledServerReturnsOnItsPort(t *testing.T) {
	d := newDeployment(t).start()
	d.crashServer(0)
	d.waitForRecovery()
	time.Sleep(2 * d.sessionTimeout) // A server that had reused its predecessor's znode would lose it during this time.
	d.waitForRecovery()
	d.load.stopAndVerify()
}

func TestUnresponsiveServerIsAvoidedWithinASecond(t *testing.T) {
	for name, withFault := range map[string]func(*deployment, int, func()){"frozen": (*deployment).withStoppedServer, "black-holed": (*deployment).withBlackHoledServer} {
		t.Run(name, func(t *testing.T) {
			d := newDeployment(t)
			d.sessionTimeout, d.usesRelays = time.Minute, true // The long session keeps the server registered.
			d.start()
			withFault(d, 0, func() {
				// Skip one second of calls. That takes longer only if this process is delayed.
				first := d.load.getNextCallID() + int(time.Second/callInterval)
				d.load.waitForCallRange(first, first+250) // A call sent to the unresponsive server would not end.
			})
			d.waitForRecovery()
			d.load.stopAndVerify()
		})
	}
}

func TestZooKeeperLosesItsLeaderThenItsQuorum(t *testing.T) {
	if !usesEnsemble() {
		t.Skip("only Apache ZooKeeper has a leader; set USHER_TEST_ZK")
	}
	d := newDeployment(t).start()
	d.killLeader()
	d.loseQuorum()
	d.addServerAndWait()
	d.load.stopAndVerify()
}

func TestZooKeeperIsDownForManySessionTimeouts(t *testing.T) {
	d := newDeployment(t).start()
	d.withoutZooKeeper(func() { time.Sleep(3 * d.sessionTimeout) })
	d.addServerAndWait()
	d.load.stopAndVerify()
}

func TestEverySessionExpiresAtOnce(t *testing.T) {
	d := newDeployment(t).start()
	d.expireSessions(func() { d.load.waitForCalls(100) })
	d.waitForRecovery()
	d.load.stopAndVerify()
}

func TestZooKeeperReturnsEmpty(t *testing.T) {
	d := newDeployment(t).start()
	d.zk.Wipe()
	d.addServerAndWait()
	d.load.stopAndVerify()
}

func TestZooKeeperReturnsAtNewAddresses(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has several loopback addresses by default")
	}
	d := newDeployment(t)
	// Each node has a host name, and is reached through a relay at the address that the name resolves to.
	exposeAt := func(ip string) (servers []string, relays []*relay) {
		for node := range strings.SplitSeq(d.zk.Addr(), ",") {
			_, port, _ := net.SplitHostPort(node)
			host := "zk" + port + ".test"
			setHost(t, host, ip)
			servers = append(servers, net.JoinHostPort(host, port))
			relays = append(relays, startRelay(t, net.JoinHostPort(ip, port), node))
		}
		return servers, relays
	}
	servers, relays := exposeAt("127.0.0.2")
	d.serversZK = strings.Join(servers, ",")
	d.clientsZK = d.serversZK
	d.start()

	d.withoutZooKeeper(func() {
		for _, r := range relays {
			r.close()
		}
		d.waitForSessionExpiry()
		exposeAt("127.0.0.3")
	})
	d.addServerAndWait()
	d.load.stopAndVerify()
}

func TestRestartsWhileZooKeeperIsDown(t *testing.T) {
	d := newDeployment(t).start()
	for _, dir := range []string{d.clientDir, d.gateways[0].StateDir, d.gateways[1].StateDir} {
		d.waitForSnapshot(dir)
	}
	reportsAge := regexp.MustCompile(`starting from a snapshot.* age=[1-9]`)
	d.withoutZooKeeper(func() {
		for _, g := range d.gateways {
			g.restart()
			testutil.WaitUntilNoError(t, d.checkServing)
			// The gateway waits a second for ZooKeeper, so the snapshot is at least that old.
			if s := g.sendCommand(commandStatus); !s.Ready || s.Gateway.SnapshotAge < time.Second || !reportsAge.MatchString(g.log.readText(t)) {
				t.Errorf("%s: ready is %v and the snapshot's age %v; expected a second or more, also in its log", g.name, s.Ready, s.Gateway.SnapshotAge)
			}
		}
		d.restartClient()
		d.load.waitForCalls(50)
		testutil.RequireNoError(t, checkf(reportsAge.MatchString(d.clientLog.readText(t)), "the client did not log its snapshot's age"))
	})
	d.addServerAndWait()
	for _, g := range d.gateways {
		if age := g.sendCommand(commandStatus).Gateway.SnapshotAge; age != 0 {
			t.Errorf("%s has reconnected to ZooKeeper, but reports a snapshot of age %v", g.name, age)
		}
	}
	d.load.stopAndVerify()
}

// A failing ZooKeeper may expire sessions before it stops.
func TestRestartsAfterZooKeeperLastListedNoInstance(t *testing.T) {
	d := newDeployment(t).start()
	g := d.gateways[0]
	d.waitForSnapshot(g.StateDir)
	d.waitForSnapshot(d.clientDir)
	d.expireSessions(func() {
		d.load.waitForCalls(250) // A snapshot is saved within a second of a change.
		d.zk.Stop()
	})
	g.restart()
	d.restartClient()
	testutil.WaitUntilNoError(t, func() error {
		services := g.sendCommand(commandStatus).Gateway.Services
		return checkf(len(services) > 0 && services[0].Requests["OK"] > 0, "%s has no successful request: %+v", g.name, services)
	})
	d.load.waitForCalls(50)
	d.load.stopAndVerify()
}

func TestDamagedSnapshotIsReportedAndIgnored(t *testing.T) {
	d := newDeployment(t).start()
	damaged := t.TempDir()
	for _, dir := range []string{d.clientDir, d.gateways[0].StateDir} {
		d.waitForSnapshot(dir)
		file := d.listSnapshots(dir)[0]
		text, err := os.ReadFile(file)
		testutil.RequireNoError(t, err)
		testutil.RequireNoError(t, os.WriteFile(filepath.Join(damaged, filepath.Base(file)), text[:len(text)/2], 0o600))
	}

	d.zk.Stop()
	g := d.startGateway("the gateway with a damaged snapshot", damaged)
	client, closeClient := d.newClient(damaged)
	defer closeClient()
	client.Connect()
	reported := regexp.MustCompile(`ignoring the registry snapshot.*damaged`)
	for _, log := range []logFile{g.log, d.clientLog} {
		testutil.WaitUntilNoError(t, func() error {
			return checkf(reported.MatchString(log.readText(t)), "the damaged snapshot is not logged")
		})
	}
	if s := g.sendCommand(commandStatus); s.Ready || len(s.Gateway.Services) > 0 {
		t.Errorf("the gateway uses its damaged snapshot: %+v", s)
	}

	d.zk.Restart()
	d.waitForRecovery()
	testutil.WaitUntilNoError(t, func() error {
		return checkf(len(g.sendCommand(commandStatus).Gateway.Services) > 0, "the gateway has no route")
	})
	d.load.setConn(viaPlugin, client)
	d.load.setConn(viaGateway, d.dialGateways(g))
	d.load.waitForCalls(50)
	d.load.stopAndVerify()
}

func TestServiceIsScaledToZero(t *testing.T) {
	d := newDeployment(t)
	d.sessionTimeout, d.usesRelays = time.Minute, true
	d.start()
	startTime := time.Now()
	stopProcesses(d.servers...)

	// The reason shows that a call failed because there is no instance, not because of a dial or its deadline.
	const reason = `no instance of service "` + serviceName + `" is registered`
	testutil.WaitUntilNoError(t, func() error { return d.checkCallsFail(reason) })
	countDials := func() (n int64) {
		for _, r := range d.relays {
			n += r.acceptCount.Load()
		}
		return n
	}
	before := countDials()
	time.Sleep(1500 * time.Millisecond) // longer than the maximum reconnect backoff
	testutil.RequireNoError(t, d.checkCallsFail(reason))
	if after := countDials(); after != before {
		t.Errorf("the deregistered servers were dialled %d more times", after-before)
	}

	for _, s := range d.servers {
		s.start()
	}
	d.waitForRecovery()
	d.load.removeExpectedFailures(func(call callFailure, serverIndex int) bool {
		return grpcstatus.Code(call.err) == codes.Unavailable && serverIndex < 0 && call.startTime.After(startTime.Add(-time.Second))
	})
	d.load.stopAndVerify()
}

// checkCallsFail checks that the next calls, through the plugin and both gateways, fail within 5 s with reason.
func (d *deployment) checkCallsFail(reason string) error {
	const calls = 20
	first, startTime := d.load.getNextCallID(), time.Now()
	d.load.waitForCallRange(first, first+calls-1)
	elapsed := time.Since(startTime)
	n := d.load.removeExpectedFailures(func(call callFailure, _ int) bool {
		// The gateway logs the reason, and gives its clients a generic text.
		expectedText := [pathCount]string{viaPlugin: reason, viaGateway: "service unavailable"}[getPath(call.call)]
		return call.call >= first && call.call < first+calls &&
			grpcstatus.Code(call.err) == codes.Unavailable && strings.Contains(call.err.Error(), expectedText)
	})
	if n < calls || elapsed > 5*time.Second {
		return fmt.Errorf("%d of %d calls failed with %s, in %v", n, calls, reason, elapsed)
	}
	return nil
}
