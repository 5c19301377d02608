package meter

import (
	"hash/maphash"
	"maps"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

// maxClassCount bounds the classes that have a path. Further paths share one class per range of timeouts.
const maxClassCount = 512

var pathSeed = maphash.MakeSeed()

// callClass identifies calls whose latencies are comparable: those of one path, with timeouts within a factor of 4.
type callClass struct {
	pathHash     uint64
	timeoutRange int
}

// classTable holds a predictor for each class. A lookup takes no lock.
type classTable struct {
	mu         sync.Mutex // serializes replacements of predictors
	predictors atomic.Pointer[map[callClass]*deadlinePredictor]
}

func (t *classTable) getPredictor(path string, timeout time.Duration) *deadlinePredictor {
	class := callClass{maphash.String(pathSeed, path), (bits.Len64(uint64(timeout)) + 1) / 2}
	predictors := t.loadPredictors()
	if len(predictors) >= maxClassCount && predictors[class] == nil {
		class.pathHash = 0
	}
	if predictor := predictors[class]; predictor != nil {
		return predictor
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	predictors = t.loadPredictors()
	if predictors[class] == nil {
		extended := map[callClass]*deadlinePredictor{class: {}}
		maps.Copy(extended, predictors)
		t.predictors.Store(&extended)
		return extended[class]
	}
	return predictors[class]
}

func (t *classTable) loadPredictors() map[callClass]*deadlinePredictor {
	if predictors := t.predictors.Load(); predictors != nil {
		return *predictors
	}
	return nil
}
