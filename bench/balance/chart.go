//go:build linux

package main

import (
	"fmt"
	"html"

	"github.com/usherlb/usher/bench/internal/stats"
)

// The chart's dimensions, in pixels.
const (
	panelWidth   = 440
	labelWidth   = 150
	maxBarWidth  = 215
	rowHeight    = 24
	margin       = 20
	headerHeight = 76
)

// renderChart returns an SVG with a panel of p99 bars for each comparison, in two columns. Each panel has its own linear scale.
func renderChart(comparisons []comparison) []byte {
	panelHeight := 48 + rowHeight*len(comparisons[0].rows)
	width, height := 2*panelWidth+margin, headerHeight+panelHeight*((len(comparisons)+1)/2)
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">
<title>p99 latency by balancing policy</title>
<rect width="100%%" height="100%%" rx="6" fill="#fff"/>
<text x="%[3]d" y="32" font-size="17" font-weight="600">p99 latency in ms, with %[4]d clients and %[5]d servers</text>
<text x="%[3]d" y="52" fill="#59636e">Lower is better. The dashed line is service time alone; %.0[6]f is the deadline. Each panel has its own scale.</text>
`, width, height, margin, comparisons[0].clientCount, comparisons[0].serverCount, toMilliseconds(callTimeout))
	for i, c := range comparisons {
		svg = fmt.Appendf(svg, "<g transform=\"translate(%d %d)\">\n%s</g>\n", margin+i%2*panelWidth, headerHeight+i/2*panelHeight, c.renderPanel())
	}
	return append(svg, "</svg>\n"...)
}

func (c comparison) renderPanel() []byte {
	p99s := make([]float64, len(c.rows))
	longest := c.getServiceTimeP99()
	for i, r := range c.rows {
		p99s[i] = stats.Collect(r.results, result.p99Millis).Median()
		longest = max(longest, p99s[i])
	}
	const top = 24
	svg := fmt.Appendf(nil, "<text y=\"12\" font-size=\"14\" font-weight=\"600\">%s</text>\n", html.EscapeString(c.title))
	for i, r := range c.rows {
		colour, weight := "#afb8c1", 400
		if r.policy.name == usher {
			colour, weight = "#0969da", 700
		}
		y, length := top+i*rowHeight, maxBarWidth*p99s[i]/longest
		svg = fmt.Appendf(svg, `<g font-weight="%d"><text y="%d">%s</text><rect x="%d" y="%d" width="%.1f" height="17" rx="2" fill="%s"/><text x="%.1f" y="%[2]d">%.0[9]f</text></g>`+"\n",
			weight, y+13, html.EscapeString(r.policy.title), labelWidth, y, length, colour, labelWidth+length+6, p99s[i])
	}
	return fmt.Appendf(svg, `<path d="M%.1f %dv%d" stroke="#1f2328" stroke-dasharray="3 3"/>`+"\n",
		labelWidth+maxBarWidth*c.getServiceTimeP99()/longest, top-4, rowHeight*len(c.rows)+1)
}
