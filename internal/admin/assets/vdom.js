// A keyed virtual DOM. Strings only become text nodes and attribute values, so registry data is never parsed as HTML.

const svgTags = new Set(["svg", "polygon", "polyline"]);
const controlledProperties = ["value", "checked"];
const virtualNodes = new WeakMap();

// h returns a virtual element. A child is an element, a string, an array of children, or false, null or undefined for none.
// In props, key (or else id) identifies the element among its siblings, and onNAME is an event listener.
export function h(tag, props, ...children) {
  return { tag, props, children: normalizeChildren(children) };
}

function normalizeChildren(children) {
  const nodes = [];
  children.flat(Infinity).forEach((child, index) => {
    if (child === false || child === null || child === undefined) return;
    const node = typeof child === "object" ? child : { text: String(child) };
    node.key = `${node.tag} ${node.props?.key ?? node.props?.id ?? "#" + index}`;
    nodes.push(node);
  });
  return nodes;
}

// render updates the children of container. The focused element keeps the focus if it moves;
// if it is removed, the focus goes to its closest ancestor with tabindex -1.
export function render(container, ...children) {
  const focused = document.activeElement;
  const fallback = focused?.closest('[tabindex="-1"]');
  const root = h(container.localName, {}, children);
  patchChildren(container, virtualNodes.get(container)?.children ?? [], root.children);
  virtualNodes.set(container, root);
  if (focused && document.activeElement !== focused) {
    (focused.isConnected ? focused : fallback)?.focus({ preventScroll: true });
  }
}

function patchChildren(parent, previousNodes, nodes) {
  const previousByKey = new Map(previousNodes.map((node) => [node.key, node]));
  const unused = new Set(previousNodes);
  for (const node of nodes) {
    const previous = previousByKey.get(node.key);
    previousByKey.delete(node.key);
    unused.delete(previous);
    patchNode(previous, node);
  }
  for (const node of unused) node.dom.remove();
  let cursor = parent.firstChild;
  for (const { dom } of nodes) {
    if (dom === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(dom, cursor);
  }
}

function patchNode(previous, node) {
  node.dom = previous?.dom ?? createDOMNode(node.tag);
  if (!node.tag) {
    if (previous?.text !== node.text) node.dom.data = node.text;
    return;
  }
  virtualNodes.set(node.dom, node);
  patchChildren(node.dom, previous?.children ?? [], node.children);
  patchProps(node.dom, previous?.props ?? {}, node.props);
}

function createDOMNode(tag) {
  if (!tag) return document.createTextNode("");
  return svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function patchProps(element, previousProps, props) {
  for (const propName of Object.keys({ ...previousProps, ...props })) {
    const value = props[propName];
    if (propName === "key") continue;
    if (controlledProperties.includes(propName)) {
      if (element[propName] !== value) element[propName] = value;
    } else if (propName.startsWith("on")) {
      if (!previousProps[propName]) element.addEventListener(propName.slice(2), dispatchToListener);
    } else if (value !== previousProps[propName]) {
      if (value === false || value === undefined) element.removeAttribute(propName);
      else element.setAttribute(propName, value);
    }
  }
}

function dispatchToListener(event) {
  virtualNodes.get(event.currentTarget).props["on" + event.type]?.(event);
}
