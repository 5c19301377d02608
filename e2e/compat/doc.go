// Package compat tests that the files and znodes written by a released version can still be read.
package compat
