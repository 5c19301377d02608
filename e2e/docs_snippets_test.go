package e2e

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

// implicitImports are the packages that a fragment may use without importing them.
var implicitImports = []string{
	"context", "fmt", "log", "net/http", "time",
	"google.golang.org/grpc", "google.golang.org/grpc/credentials/insecure",
	"github.com/prometheus/client_golang/prometheus", "github.com/prometheus/client_golang/prometheus/promhttp",
	module + "/balancer", module + "/coord", module + "/examples/greeter", module + "/gateway", module + "/metrics",
	module + "/registry", module + "/registry/curator", module + "/registry/dubbo", module + "/registry/kratos", module + "/registry/provider",
	module + "/zoo", module + "/zoo/embedded", module + "/zoo/zootest",
}

var (
	// packageClausePattern matches source that starts with a package clause, after any line comments.
	packageClausePattern = regexp.MustCompile(`\A(\s*//.*\n)*\s*package `)
	importLinePattern    = regexp.MustCompile(`(?m)^import .*$`)
	unusedErrorPattern   = regexp.MustCompile(`declared and not used|imported.* and not used`)
)

// newImporter returns an importer that reads the compiler's export data for the packages that files import.
func newImporter(t *testing.T, fset *token.FileSet, files []*ast.File) types.Importer {
	t.Helper()
	args := []string{"list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Export}}"}
	for _, file := range files {
		for _, spec := range file.Imports {
			if path := strings.Trim(spec.Path.Value, `"`); !slices.Contains(args, path) {
				args = append(args, path)
			}
		}
	}
	cmd := exec.Command("go", args...)
	cmd.Stderr = t.Output()
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	exportFiles := map[string]string{}
	for line := range strings.Lines(string(output)) {
		pkg, exportFile, _ := strings.Cut(strings.TrimSpace(line), " ")
		exportFiles[pkg] = exportFile
	}
	return importer.ForCompiler(fset, "gc", func(pkg string) (io.ReadCloser, error) { return os.Open(exportFiles[pkg]) })
}

// wrapFragment returns a Go file in which fragment, preceded by lineDirective, is the body of a function.
func wrapFragment(fragment, lineDirective string) string {
	imports := importLinePattern.FindAllString(fragment, -1)
	for _, pkg := range implicitImports {
		imports = append(imports, fmt.Sprintf("import %q", pkg))
	}
	body := strings.ReplaceAll(importLinePattern.ReplaceAllString(fragment, ""), "{ ... }", "{}")
	return fmt.Sprintf("package snippets\n%s\nfunc _() error {\n%s%sreturn nil\n}\n", strings.Join(imports, "\n"), lineDirective, body)
}

// parseSnippets parses the Go blocks of the docs. Positions refer to the lines of the pages.
func parseSnippets(t *testing.T, fset *token.FileSet) (programs, fragments []*ast.File) {
	t.Helper()
	for page, text := range readDocs(t) {
		for _, offsets := range fencedBlockPattern.FindAllStringSubmatchIndex(text, -1) {
			language, snippet := text[offsets[2]:offsets[3]], text[offsets[4]:offsets[5]]
			if language != "go" {
				continue
			}
			lineDirective := fmt.Sprintf("//line %s:%d\n", filepath.ToSlash(page), 1+strings.Count(text[:offsets[4]], "\n"))
			isProgram := packageClausePattern.MatchString(snippet)
			source := lineDirective + snippet
			if !isProgram {
				source = wrapFragment(snippet, lineDirective)
			}
			file, err := parser.ParseFile(fset, "snippet.go", source, 0)
			switch {
			case err != nil:
				t.Error(err)
			case isProgram:
				programs = append(programs, file)
			default:
				fragments = append(fragments, file)
			}
		}
	}
	return programs, fragments
}

// A block that starts with a package clause is a program, and must compile as a file of its own. Any other block is a
// fragment, which may leave identifiers unused, and may use implicitImports and testdata/snippet_scope.go.
func TestDocsSnippetsTypeCheck(t *testing.T) {
	testutil.SkipIfShort(t)
	t.Parallel()
	fset := token.NewFileSet()
	programs, fragments := parseSnippets(t, fset)
	if len(programs)+len(fragments) == 0 {
		t.Fatal("the docs contain no Go block")
	}
	scope, err := parser.ParseFile(fset, "testdata/snippet_scope.go", nil, 0)
	testutil.RequireNoError(t, err)
	fragments = append(fragments, scope)

	// Check passes every error to config.Error, so its result is redundant.
	config := types.Config{Importer: newImporter(t, fset, slices.Concat(programs, fragments)), Error: func(err error) { t.Error(err) }}
	for _, program := range programs {
		_, _ = config.Check(program.Name.Name, fset, []*ast.File{program}, nil)
	}
	config.Error = func(err error) {
		if !unusedErrorPattern.MatchString(err.Error()) {
			t.Error(err)
		}
	}
	_, _ = config.Check("snippets", fset, fragments, nil)
}
