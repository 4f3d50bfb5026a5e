//! The PyTorch module that a node came from, as each exporter records it.

use super::proto::{Node, entry};

/// Its dotted path, which is empty for the model itself. It is none if the node does not say.
pub fn module_of(node: &Node) -> Option<String> {
    let path = match entry(&node.metadata_props, "pkg.torch.onnx.name_scopes") {
        Some(scopes) => from_scopes(scopes),
        None => from_name(&node.name)?,
    };
    Some(path.replace(char::is_control, "\u{fffd}"))
}

/// `['', 'blocks.0', 'blocks.0.attn', 'linear_3']` lists each enclosing module and then the node.
fn from_scopes(scopes: &str) -> String {
    let quoted: Vec<&str> = scopes.split('\'').skip(1).step_by(2).collect();
    quoted
        .iter()
        .rev()
        .nth(1)
        .copied()
        .unwrap_or_default()
        .into()
}

/// In `/layer1/layer1.0/conv1/Conv`, a member of a list repeats the name of the list.
fn from_name(name: &str) -> Option<String> {
    let mut parts: Vec<&str> = name.strip_prefix('/')?.split('/').collect();
    parts.pop();
    let is_repeated = |at: usize| {
        let rest = parts
            .get(at + 1)
            .and_then(|next| next.strip_prefix(parts[at]));
        rest.is_some_and(|rest| rest.starts_with('.'))
    };
    let kept = (0..parts.len()).filter(|&at| !is_repeated(at));
    Some(kept.map(|at| parts[at]).collect::<Vec<_>>().join("."))
}

/// Whether `module` is `outer` or lies in it. Everything lies in the model, whose path is empty.
pub fn lies_in(module: &str, outer: &str) -> bool {
    let rest = module.strip_prefix(outer);
    outer.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_exporters_give_the_modules_path() {
        assert_eq!(from_scopes("['', 'a.0', 'a.0.fc', 'linear']"), "a.0.fc");
        assert_eq!(from_scopes("['', 'add']"), "");
        assert_eq!(from_name("/a/a.0/fc/MatMul").unwrap(), "a.0.fc");
        assert_eq!(
            from_name("/attn/attn/layer.1/Add").unwrap(),
            "attn.attn.layer.1"
        );
        assert_eq!(from_name("node_3"), None);
    }
}
