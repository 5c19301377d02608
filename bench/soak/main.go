// Command soak injects random faults into servers, gateways and a three-node Apache
// ZooKeeper under load. It is a long run of the fault suite's TestRandomFaults.
package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"time"
)

// timeoutMargin is the time allowed for start-up, the last fault and the final checks.
const timeoutMargin = 10 * time.Minute

func main() {
	duration := flag.Duration("duration", 20*time.Minute, "how long to inject faults")
	seed := flag.Uint64("seed", rand.Uint64N(1e6), "seed of the fault sequence; random unless given")
	flag.Parse()
	if *duration <= 0 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "soak: expected a positive -duration and no positional arguments")
		os.Exit(2)
	}

	test := exec.Command("go", "test", "github.com/usherlb/usher/faults", "-v", "-count=1", "-run=^TestRandomFaults$",
		fmt.Sprint("-timeout=", *duration+timeoutMargin), fmt.Sprint("-soak=", *duration), fmt.Sprint("-seed=", *seed))
	test.Dir = ".."                            // the main module, from bench
	test.Env = append(os.Environ(), "CI=true") // Without ZooKeeper the test must fail, not skip.
	test.Stdout, test.Stderr = os.Stdout, os.Stderr
	if err := test.Run(); err != nil {
		fmt.Printf("Verdict: FAILED with seed %d (%v). The cause is above.\n", *seed, err)
		os.Exit(1)
	}
	fmt.Println("Verdict: passed. No call ran twice, and none failed but those in flight on a killed server.")
	fmt.Println("Goroutines, descriptors and heap are flat, and every counter is at zero.")
}
