package admin

import (
	"embed"
	"net/http"
)

//go:embed assets
var assets embed.FS

// handlePage serves the dashboard. Its files contain no data and require no token, so that the page can prompt for it.
func handlePage(mux *http.ServeMux) {
	mux.Handle("GET /assets/{file}", http.FileServerFS(assets))
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, assets, "assets/index.html")
	})
}
