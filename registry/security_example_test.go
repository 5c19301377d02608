package registry_test

import (
	"context"
	"fmt"
	"log"

	"github.com/usherlb/usher/registry"
)

func ExampleWithSecurity() {
	reg, err := registry.Connect(context.Background(), "zk1:2281/prod", registry.WithSecurity(registry.Security{
		AuthFile:      "/run/secrets/zk.auth",
		OperatorsFile: "/run/secrets/operators",
		CAFile:        "/etc/usher/zk-ca.pem",
	}))
	if err != nil {
		log.Fatal(err)
	}
	defer reg.Close()
}

func ExampleRedactMetadata() {
	fmt.Println(registry.RedactMetadata(map[string]string{"zone": "a", "api_key": "k-123"}))
	// Output: map[api_key:[redacted] zone:a]
}
