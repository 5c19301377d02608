package pool

import "github.com/usherlb/usher/loadreport"

// maxUtilization leaves a saturated endpoint about 3% of its weight, so that its next report still arrives.
const maxUtilization = 0.9

// RecordORCAReport takes the load of a server that sends no loadreport.Report. A report without a utilization is
// ignored. It takes no lock.
//
// Utilization is an average that every client sees late, so picking the lowest would cause herding. It replaces the
// znode's counter, which only shifts probabilities, scaled so that counterWeightFactor compares idle capacities.
func (ep *Endpoint) RecordORCAReport(report loadreport.ORCAReport) {
	if report.Utilization > 0 {
		utilization := min(report.Utilization, maxUtilization)
		ep.loadCounter.store(float32(counterNoise * utilization / (1 - utilization)))
	}
}
