package pool

import "time"

// NewWithRandom is New with random as the pool's only source of randomness.
var NewWithRandom = newPool

// Pause advances the pool's clock by d, as if the process had been suspended. No other goroutine may use the pool.
func (p *Pool) Pause(d time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.startTime = p.startTime.Add(-d)
}
