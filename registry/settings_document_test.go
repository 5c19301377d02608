package registry

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

func TestDecodeNormalizesSettings(t *testing.T) {
	const typed = "\ufeff {\r\n" + `"Drained":[" B:02 ","a:1","b:2"], "WEIGHTS":{"A:1":0,"c:3":null}, "policy":" Hash ",
		"hashheader":" X-User ", "split":[{"match":{" version ":" V2 "},"percent":0.5}], "later":[1]}` + "\r\n"
	for doc, expected := range map[string]Settings{
		"": {}, "\ufeff\r\n": {}, "{}": {},
		typed: {
			Drained: []string{"a:1", "b:2"}, Weights: map[string]int{"a:1": 0}, Policy: PolicyHash, HashHeader: "x-user",
			Split: []SplitTarget{{Match: map[string]string{"version": "V2"}, Percent: 0.5}},
		},
	} {
		if actual, err := decodeSettings([]byte(doc)); err != nil || !reflect.DeepEqual(actual, expected) {
			t.Errorf("%q gave %+v, %v", doc, actual, err)
		}
	}
}

func TestSettingsErrorsNameTheCause(t *testing.T) {
	for _, tt := range [][2]string{
		{`drain a:1`, "not a JSON object"},
		{`{"drained":`, "unexpected end"},
		{`{"drained":"a:1"}`, "drained"},
		{`{"drained":["a"]}`, "host:port"},
		{`{"weights":{"a:1":-1}}`, "weight -1"},
		{`{"weights":{"a:1":1,"A:1":2}}`, "two weights"},
		{`{"policy":"fastest"}`, "round-robin"},
		{`{"policy":"hash"}`, "header or a cookie"},
		{`{"policy":"hash","hashHeader":"a","hashCookie":"b"}`, "header or a cookie"},
		{`{"policy":"hash","hashHeader":"a b"}`, "name of a header"},
		{`{"policy":"hash","hashCookie":"a=b"}`, "name of a cookie"},
		{`{"split":[{"percent":1}]}`, "no label"},
		{`{"split":[{"match":{"v":"1"},"percent":-1}]}`, "between 0 and 100"},
		{`{"split":[{"match":{"v":"1"},"percent":60},{"match":{"v":"2"},"percent":41}]}`, "101%"},
		{`{"split":[{"match":{"v":"1"}},{"match":{"v":"1","z":"a"}}]}`, "share 1 takes all"},
		{`{"split":[` + strings.Repeat("{},", maxSplitTargets) + `{}]}`, "limit"},
		{`{"x":"` + strings.Repeat("x", maxSettingsBytes) + `"}`, "limit"},
	} {
		if _, err := decodeSettings([]byte(tt[0])); !errors.Is(err, ErrBadSettings) || !strings.Contains(err.Error(), tt[1]) {
			t.Errorf("%.80s gave %v, expected %q", tt[0], err, tt[1])
		}
	}
}

func FuzzSettingsSurviveRewriting(f *testing.F) {
	f.Add([]byte(`{"drained":["A:1"],"Weights":{"b:2":3},"policy":"hash","hashCookie":"id","x":1}`))
	f.Add([]byte(`{"Split":[{"match":{"v":"2"},"percent":10,"note":"n"}]}`))
	f.Add([]byte(`{"split":[{"match":{"v":"2"},"percent":10}],"split":[{"percent":5}]}`))
	f.Fuzz(func(t *testing.T, stored []byte) {
		expected, data, err := editSettings(stored, func(*Settings) error { return nil })
		if err != nil {
			return
		}
		if actual, err := decodeSettings(data); err != nil || !reflect.DeepEqual(actual, expected) {
			t.Fatalf("%+v was written as %s, and read as %+v, %v", expected, data, actual, err)
		}
	})
}

func TestEditKeepsOnlyUnknownMembers(t *testing.T) {
	for stored, expected := range map[string]string{
		`{"POLICY":"random","z":null,"a":1e3}`:     `{"a":1e3,"z":null}`,
		`{"hash_header":"a","HashHeader":"b"}`:     `{"hash_header":"a"}`,
		`{"x":{"a":1},"x":{"b":2},"X":3}`:          `{"X":3,"x":{"b":2}}`,
		`{"weights":{"a:1":null},"Split":null}`:    `{}`,
		`{"Unknown":1,"Settings":{"policy":"no"}}`: `{"Settings":{"policy":"no"},"Unknown":1}`,
	} {
		_, actual, err := editSettings([]byte(stored), func(s *Settings) error {
			*s = Settings{}
			return nil
		})
		testutil.RequireNoError(t, err)
		testutil.AssertEqual(t, stored, string(actual), expected)
	}
}
