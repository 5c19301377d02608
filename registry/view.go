package registry

import "time"

// View is the last known state of one service in ZooKeeper. It is immutable and shared:
// callers must not modify it or anything that it points to.
type View struct {
	Service string
	// Instances holds one entry per address and variant, sorted by those, without those that are leaving.
	Instances []Instance
	// Left holds the addresses that recently deregistered, sorted. None is in Instances.
	Left []string
	// Settings holds the last valid settings. They are not applied to Instances, which
	// includes drained instances and has the registered weights.
	Settings Settings
	// Tags is nil unless calls are routed by tag.
	Tags *TagRule
	// Conditions narrow, in order, the instances that a call's tag has selected.
	Conditions []ConditionRule
	// Created orders services by age: it is the zxid that created the service's znode, or 0 if there is none.
	Created int64
	// Problems has an error for each znode that was skipped, and one that wraps
	// ErrBadSettings while the stored settings are invalid.
	Problems []error
	// Err is the access error, such as zoo.ErrNoAuth, that currently prevents reading the service.
	// Instances is then the last known list, and may be empty although instances exist.
	Err error
	// Restored is when ZooKeeper last confirmed a view that was read from a snapshot. It is zero for a live view.
	Restored time.Time

	hasFallbackSettings bool      // the stored settings have been invalid since the first read
	settingsUnwritten   bool      // the service's znode is missing, or its data has never been set
	settingsModified    time.Time // when that data was set or else the znode was created, by the server's clock
}

// Catalog is an immutable view of every service.
type Catalog struct {
	Services map[string]*View
	// Problems has an error for each znode that was skipped for an invalid name, and
	// one while an access error prevents listing the services.
	Problems []error
}
