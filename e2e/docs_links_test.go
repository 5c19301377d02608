package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

var (
	fencedBlockPattern = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	linkPattern        = regexp.MustCompile(`\]\(([^)#]*)#?([^)]*)\)`)
	headingPattern     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuationPattern = regexp.MustCompile(`[^\pL\pN _-]`)
)

// readDocs maps the path of each Markdown page to its text.
func readDocs(t *testing.T) map[string]string {
	t.Helper()
	pages := map[string]string{}
	for _, pattern := range []string{"../*.md", "../*/*.md"} {
		paths, err := filepath.Glob(pattern)
		if err != nil || len(paths) == 0 {
			t.Fatalf("no page matches %s: %v", pattern, err)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			testutil.RequireNoError(t, err)
			pages[path] = strings.ReplaceAll(string(text), "\r\n", "\n")
		}
	}
	return pages
}

// listAnchors returns the URL fragments that GitHub generates for the headings in text.
func listAnchors(text string) (anchors []string) {
	for _, match := range headingPattern.FindAllStringSubmatch(fencedBlockPattern.ReplaceAllString(text, ""), -1) {
		anchors = append(anchors, strings.ReplaceAll(punctuationPattern.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return anchors
}

func TestDocsLinksResolve(t *testing.T) {
	t.Parallel()
	pages := readDocs(t)
	unlinkedPages := maps.Clone(pages)
	for page, text := range pages {
		for _, match := range linkPattern.FindAllStringSubmatch(fencedBlockPattern.ReplaceAllString(text, ""), -1) {
			path, anchor, target := match[1], match[2], page
			if strings.Contains(path, "://") {
				continue
			}
			if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor != "" && !slices.Contains(listAnchors(pages[target]), anchor) {
				t.Errorf("%s: %s has no heading for #%s", page, target, anchor)
			}
			if page == filepath.Join("..", "README.md") {
				delete(unlinkedPages, target)
			}
		}
	}
	for page := range unlinkedPages {
		if filepath.Base(filepath.Dir(page)) == "docs" {
			t.Errorf("the README does not link to %s", page)
		}
	}
}
