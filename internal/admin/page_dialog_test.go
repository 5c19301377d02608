package admin_test

import (
	"context"
	"reflect"
	"slices"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/usherlb/usher/gateway"
	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/zoo/zootest"
)

func testInvalidWeight(browser context.Context, t *testing.T) {
	s := startReadyGateway(t, gateway.Config{})
	address := s.registerBackend("orders", nil, "/orders")
	updateStoredSettings(s, "orders", func(settings *registry.Settings) { settings.Weights = map[string]int{address: 7} })
	proxy := startAdminProxy(t, s.startAdmin(token, false))
	tab := openTab(browser, t, desktopViewport)
	tab.openURL(buildPageURL(proxy.URL, "orders"))
	tab.waitForText("[data-action=weight]", "7")
	tab.clickElement("[data-action=weight]")
	for _, text := range []string{"abc", "5k", "2,5", "2.5", "-1", "1e3", "1000001", "12345678901234567890", ""} {
		tab.waitForFocus("#weight")
		tab.replaceText(text + kb.Enter)
		tab.waitForText("#dialog-error", "from 0 to 1,000,000")
	}
	if count := proxy.getWriteCount(); count != 0 {
		t.Errorf("invalid weights caused %d write requests, expected 0", count)
	}

	tab.replaceText(" 42 " + kb.Enter)
	tab.waitForText("[data-action=weight]", "42")
	tab.clickElement("[data-action=weight]")
	tab.tabTo("#reset-weight")
	tab.pressKeys(kb.Enter)
	tab.waitForText("[data-action=weight]", "100")
	if weights := readStoredSettings(s, "orders").Weights; len(weights) != 0 {
		t.Errorf("weights after a reset = %v, expected none", weights)
	}
}

func testUnmodifiedDialog(browser context.Context, t *testing.T) {
	s := startReadyGateway(t, gateway.Config{})
	address := s.registerBackend("orders", nil, "/orders")
	updateStoredSettings(s, "orders", func(settings *registry.Settings) {
		settings.Weights, settings.Drained = map[string]int{address: 7}, []string{address}
		settings.Split = []registry.SplitTarget{{Match: map[string]string{"zones": "a,b"}, Percent: 0.5}}
	})
	proxy := startAdminProxy(t, s.startAdmin(token, false))
	tab := openTab(browser, t, desktopViewport)
	tab.openURL(buildPageURL(proxy.URL, "orders"))
	tab.waitForText("#instances", "drained")
	for _, action := range []string{"weight", "policy", "split"} {
		tab.clickElement("[data-action=" + action + "]")
		tab.waitForFocus("dialog[open] input")
		tab.pressKeys(kb.Enter)
		tab.waitForCount("dialog[open]", 0)
		if count := proxy.getWriteCount(); count != 0 {
			t.Fatalf("the unmodified %s dialog caused %d write requests, expected 0", action, count)
		}
	}
	tab.waitForText("#results", "Nothing was stored")

	tab.clickElement("[data-action=weight]")
	updateStoredSettings(s, "orders", func(settings *registry.Settings) { settings.Weights[address] = 9 })
	tab.waitForText("dialog", "changed while this dialog was open")
	tab.replaceText("7" + kb.Enter)
	tab.waitUntil("the re-entered weight to be stored", func() bool { return readStoredSettings(s, "orders").Weights[address] == 7 })
}

func testKeyboardDrain(browser context.Context, t *testing.T) {
	s := startReadyGateway(t, gateway.Config{})
	addresses := []string{s.registerBackend("orders", nil, "/orders"), s.registerBackend("orders", nil, "/orders")}
	lastAddress := slices.Max(addresses)
	button := `tr[data-key^="` + lastAddress + `"] [data-action$=drain]`
	adminURL := s.startAdmin(token, false)
	tab := openTab(browser, t, desktopViewport)
	tab.openURL(buildPageURL(adminURL, "orders"))
	tab.waitForText("#instances", lastAddress)
	tab.clickElement("#filter")
	tab.tabTo(button)
	tab.pressKeys(kb.Enter)
	tab.waitForCount("dialog[open]", 1)
	tab.pressKeys(kb.Escape)
	tab.waitForFocus(button)
	for _, expectedLabel := range []string{"Undrain", "Drain"} {
		tab.pressKeys(" ")
		tab.tabTo("#confirm")
		tab.pressKeys(kb.Enter)
		tab.waitForText(button, expectedLabel)
		tab.waitForFocus(button)
	}
}

func testRouteWarning(browser context.Context, t *testing.T) {
	s := startReadyGateway(t, gateway.Config{})
	s.registerBackend("orders", nil, "/checkout")
	adminURL := s.startAdmin(token, false)
	tab := openTab(browser, t, desktopViewport)
	tab.openURL(buildPageURL(adminURL, "orders"))
	tab.clickElement("[data-action=drain]")
	tab.waitForText("dialog", "/checkout/")
	tab.clickElement("#cancel")
	tab.clickElement("[data-action=weight]")
	tab.replaceText("0")
	tab.waitForText("dialog", "/checkout/")
	tab.pressKeys(kb.Enter)
	tab.waitForText("#results", "/checkout/")
	tab.waitForText("#notices", "/checkout/")
}

func testPendingChange(browser context.Context, t *testing.T) {
	s := startReadyGateway(t, gateway.Config{})
	address := s.registerBackend("orders", nil, "/orders")
	proxy := startAdminProxy(t, s.startAdmin(token, false))
	tab := openTab(browser, t, desktopViewport)
	tab.openURL(buildPageURL(proxy.URL, "orders"))
	proxy.blockRequests(isWriteRequest)
	tab.clickElement("[data-action=drain]")
	tab.tabTo("#confirm")
	tab.pressKeys(kb.Enter + kb.Enter)
	tab.waitForText("#confirm", "Saving")
	tab.pressKeys(kb.Escape)
	tab.waitForText("#results", "Drain "+address+" of orders: saving")
	tab.clickElement("[data-action=weight]")
	tab.pressKeys("55")

	proxy.clearFaults()
	tab.waitForText("#results", "Drain "+address+" of orders: stored")
	tab.waitForText("#instances", "drained")
	tab.waitForFocus("dialog[open] #weight")
	tab.waitForValue("#weight", "55")
	if count := proxy.getWriteCount(); count != 1 {
		t.Errorf("write request count = %d, expected 1", count)
	}
}

func testChangeDuringOutage(browser context.Context, t *testing.T) {
	zooKeeper := zootest.NewProxy(t, zootest.Start(t))
	s := startGateway(t, zooKeeper.Addr(), gateway.Config{})
	s.registerBackend("orders", nil, "/orders")
	adminURL := s.startAdmin(token, false)
	tab := openTab(browser, t, desktopViewport)
	tab.allowConsoleErrors("status of 503", "status of 504")
	tab.openURL(buildPageURL(adminURL, "orders"))
	tab.clickElement("[data-action=drain]")
	tab.tabTo("#confirm")
	zooKeeper.Partition()
	defer zooKeeper.Heal()
	tab.pressKeys(kb.Enter)
	// The status is 504 if the write was sent before the client detected the partition, and 503 otherwise.
	tab.waitForScript(`/^(Outcome unknown|Not stored)/.test(document.querySelector("#dialog-error")?.innerText)`)
}

func testTokenPrompt(browser context.Context, t *testing.T) {
	s := startReadyGateway(t, gateway.Config{})
	s.registerBackend("orders", nil, "/orders")
	adminURL := s.startAdmin(token, false)
	tab := openTab(browser, t, desktopViewport)
	tab.allowConsoleErrors("status of 401")
	tab.openURL(adminURL)
	tab.clickElement("[data-action=drain]")
	tab.waitForFocus("#token")
	tab.waitForText("dialog", "USHER_ADMIN_TOKEN")
	tab.pressKeys("incorrect")
	tab.tabTo("#confirm")
	tab.pressKeys(kb.Enter)
	tab.waitForText("#dialog-error", "--admin-token-file")
	tab.waitForFocus("#token")
	tab.pressKeys(token + kb.Enter)
	tab.waitForText("#instances", "drained")
	tab.clickElement("[data-action=undrain]")
	tab.waitForCount("dialog[open]", 1)
	tab.waitForCount("#token", 0)
}

func testPolicyAndSplit(browser context.Context, t *testing.T) {
	s := startReadyGateway(t, gateway.Config{})
	s.registerBackend("orders", map[string]string{"version": "v1"}, "/orders")
	s.registerBackend("orders", map[string]string{"version": "v2"}, "/orders")
	adminURL := s.startAdmin(token, false)
	tab := openTab(browser, t, desktopViewport)
	tab.openURL(buildPageURL(adminURL, "orders"))

	tab.tabTo("[data-action=policy]")
	tab.pressKeys(kb.Enter)
	tab.waitForFocus("[value=least-loaded]")
	tab.pressKeys(kb.ArrowUp + kb.Enter)
	tab.waitForText("#dialog-error", "header")
	tab.tabTo("#hash-source")
	tab.pressKeys(kb.ArrowDown + kb.Tab + "sid" + kb.Enter)
	tab.waitForText("[data-action=policy]", "hash of cookie sid")

	tab.tabTo("[data-action=split]")
	tab.pressKeys(kb.Enter + "version=v2" + kb.Tab + "2,5" + kb.Enter)
	tab.waitForText("#dialog-error", "from 0 to 100")
	tab.replaceText("12.5")
	tab.tabTo("#add-share")
	tab.pressKeys(kb.Enter + "version=v1" + kb.Tab + "90" + kb.Enter)
	tab.waitForText("#dialog-error", "102.5%")
	tab.tabTo("#remove-share-1")
	tab.pressKeys(kb.Enter)
	tab.tabTo("#confirm")
	tab.pressKeys(kb.Enter)
	tab.waitForText("[data-action=split]", "12.5% to version=v2")
	expected := registry.Settings{Policy: "hash", HashCookie: "sid", Split: []registry.SplitTarget{{Match: map[string]string{"version": "v2"}, Percent: 12.5}}}
	if actual := readStoredSettings(s, "orders"); !reflect.DeepEqual(actual, expected) {
		t.Errorf("stored settings = %+v, expected %+v", actual, expected)
	}

	tab.pressKeys(kb.Enter)
	tab.tabTo("#remove-share-0")
	tab.pressKeys(kb.Enter)
	tab.tabTo("#confirm")
	tab.pressKeys(kb.Enter)
	tab.waitForText("[data-action=split]", "none")
}
