package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/usherlb/usher/registry"
	"github.com/usherlb/usher/registry/curator"
	"github.com/usherlb/usher/registry/dubbo"
	"github.com/usherlb/usher/registry/kratos"
)

// layoutOptions holds the flags that select a third-party znode layout.
type layoutOptions struct {
	name, root string

	// Only register uses these fields.
	application, javaInterface, group, version string
	spring                                     bool
}

func (o *layoutOptions) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.name, "layout", "", "`layout` of the znodes, instead of the native one: dubbo, curator or kratos")
	cmd.Flags().StringVar(&o.root, "root", "", "root `path` of that layout (default /dubbo and /services for dubbo, /services for curator, /microservices for kratos)")
}

func (o *layoutOptions) addRegisterFlags(cmd *cobra.Command) {
	o.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&o.application, "application", "", "`name` of the Dubbo application")
	flags.StringVar(&o.javaInterface, "interface", "", "Java `interface` of the Dubbo service, if java_package makes it differ from SERVICE")
	flags.StringVar(&o.group, "group", "", "Dubbo `group` of the service")
	flags.StringVar(&o.version, "version", "", "Dubbo `version` of the service")
	flags.BoolVar(&o.spring, "spring", false, "write the payload that Spring Cloud Zookeeper reads")
}

// buildLayout returns nil for the native layout.
func (o *layoutOptions) buildLayout() (layout registry.Layout, err error) {
	name, root := normalizeKeyword(o.name), strings.TrimSpace(o.root)
	switch name {
	case "":
	case "dubbo":
		layout = dubbo.Layout{
			Root: root, Application: strings.TrimSpace(o.application), Interface: strings.TrimSpace(o.javaInterface),
			Group: strings.TrimSpace(o.group), Version: strings.TrimSpace(o.version),
		}
	case "curator":
		layout = curator.Layout{Root: root, Spring: o.spring}
	case "kratos":
		layout = kratos.Layout{Root: root}
	default:
		return nil, fmt.Errorf("--layout %q is not dubbo, curator or kratos", o.name)
	}
	switch {
	case name != "dubbo" && o.application+o.group+o.version != "":
		return nil, errors.New("--application, --group and --version need --layout dubbo")
	case name != "dubbo" && o.javaInterface != "":
		return nil, errors.New("--interface needs --layout dubbo")
	case name != "curator" && o.spring:
		return nil, errors.New("--spring needs --layout curator")
	case layout == nil && root != "":
		return nil, errors.New("--root needs --layout; a chroot goes in --zk")
	case layout != nil:
		_, err = layout.ID()
	}
	return layout, err
}

// validateLayoutFlags rejects the fields of inst that layout cannot store.
func validateLayoutFlags(layout registry.Layout, inst registry.Instance) error {
	if len(inst.Routes) > 0 {
		return errors.New("gateways read no --route from another layout; give the route in their file")
	}
	switch layout := layout.(type) {
	case dubbo.Layout:
		for key := range inst.Metadata {
			if key != "zone" {
				return fmt.Errorf("--layout dubbo keeps no --metadata but zone, so not %q", key)
			}
		}
	case curator.Layout:
		if !layout.Spring && (len(inst.Metadata) > 0 || *inst.Weight != registry.DefaultWeight) {
			return errors.New("--layout curator keeps --weight and --metadata only with --spring")
		}
	}
	return nil
}
