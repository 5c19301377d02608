package registry

import (
	"fmt"
	"testing"

	"github.com/usherlb/usher/internal/testutil"
)

func TestHashLoadFactorIsValidated(t *testing.T) {
	for factor, isValid := range map[float64]bool{0: true, 1: true, 1.25: true, 0.5: false, -1: false, 125: false} {
		settings, err := decodeSettings(fmt.Appendf(nil, `{"hashLoadFactor": %g}`, factor))
		if (err == nil) != isValid || isValid && settings.HashLoadFactor != factor {
			t.Errorf("factor %g: settings = %+v, error = %v", factor, settings, err)
		}
	}
}

func TestRoundingLeavesNoRemainderOfASplit(t *testing.T) {
	var settings Settings
	for i, percent := range []float64{33.3, 33.3, 33.4} {
		settings.Split = append(settings.Split, SplitTarget{Match: map[string]string{"shard": fmt.Sprint(i)}, Percent: percent})
	}
	if index, percent := settings.SplitTargetIndex(&Instance{}); index != 3 || percent != 0 {
		t.Errorf("SplitTargetIndex = %d, %g; expected 3, 0", index, percent)
	}
}

func TestSettingsEditsDoNotModifyTheOriginal(t *testing.T) {
	newSettings := func() Settings {
		return Settings{Drained: []string{"b:1", "c:1"}, Weights: map[string]int{"a:1": 1, "b:1": 2}}
	}
	original := newSettings()
	edited := original
	edited.Undrain("b:1")
	edited.Drain("c:1", "a:1")
	edited.ResetWeight("a:1")
	edited.SetWeight("c:1", 3)
	testutil.AssertEqual(t, "edited", edited, Settings{Drained: []string{"a:1", "c:1"}, Weights: map[string]int{"b:1": 2, "c:1": 3}})
	testutil.AssertEqual(t, "original", original, newSettings())
	testutil.AssertEqual(t, "IsDrained(a:1)", edited.IsDrained("a:1"), true)
	testutil.AssertEqual(t, "IsDrained(b:1)", edited.IsDrained("b:1"), false)
}
