// Package run tests "usher run" as a process, with unmodified Node.js and Python servers.
package run
