"""The edits' rows in the table of actions. Most have a chord: Ctrl+K, and then a letter."""

from onnxscope.app.window.actions import rules
from onnxscope.app.window.actions.spec import SEPARATOR, Action, MenuItem
from onnxscope.app.window.controllers import Controllers


def _has_node(app: Controllers) -> bool:
    return app.editing.node is not None


def _has_tensor(app: Controllers) -> bool:
    return bool(app.editing.tensor)


def _has_inputs(app: Controllers) -> bool:
    return app.editing.has_inputs()


EDIT_ITEMS: list[MenuItem] = [
    Action(
        "rename",
        "Re&name…",
        "F2",
        lambda app: app.editing.rename_selected(),
        lambda app: _has_node(app) or _has_tensor(app),
    ),
    Action("remove", "Re&move", "Del", lambda app: app.editing.remove_selected(), lambda app: app.editing.can_remove()),
    Action("set_attribute", "Set an &Attribute…", "Ctrl+K, A", lambda app: app.editing.set_attribute(), _has_node),
    Action(
        "set_weight",
        "Replace a &Weight…",
        "Ctrl+K, W",
        lambda app: app.editing.replace_weight(app.editing.weights),
        lambda app: bool(app.editing.weights),
    ),
    Action("rewire", "R&ewire an Input…", "Ctrl+K, R", lambda app: app.editing.rewire(), _has_node),
    Action(
        "insert",
        "&Insert a Node After…",
        "Ctrl+K, I",
        lambda app: app.editing.insert_after(app.editing.tensor),
        _has_tensor,
    ),
    SEPARATOR,
    Action(
        "add_output",
        "Make the Result an &Output",
        "Ctrl+K, O",
        lambda app: app.editing.add_output(app.editing.tensor),
        lambda app: app.editing.can_add_output(),
    ),
    Action(
        "end_here", "End the Model &Here", "Ctrl+K, E", lambda app: app.editing.end_at(app.editing.tensor), _has_tensor
    ),
    Action(
        "cut_model",
        "&Cut or Reorder Inputs and Outputs…",
        "Ctrl+K, C",
        lambda app: app.editing.cut(),
        rules.can_start_job,
    ),
    SEPARATOR,
    Action(
        "dynamic_batch",
        "Make the &Batch Dynamic…",
        "Ctrl+K, B",
        lambda app: app.editing.make_batch_dynamic(),
        _has_inputs,
    ),
    Action("set_shape", "Set an Input's &Shape…", "Ctrl+K, S", lambda app: app.editing.set_shape(), _has_inputs),
    Action(
        "set_dimension",
        "Fix or Rename a &Dimension…",
        "Ctrl+K, D",
        lambda app: app.editing.set_dimension(),
        lambda app: app.editing.has_named_dimensions(),
    ),
    Action("set_type", "Change a &Type…", "Ctrl+K, T", lambda app: app.editing.set_type(), rules.can_start_job),
    Action(
        "fold_preprocessing",
        "Fold Image &Preprocessing…",
        "Ctrl+K, P",
        lambda app: app.editing.fold_preprocessing(),
        _has_inputs,
    ),
    SEPARATOR,
    Action("set_metadata", "Set Metadata…", "Ctrl+K, M", lambda app: app.editing.set_metadata(), rules.can_start_job),
    Action(
        "store_weights",
        "Store the Wei&ghts…",
        "Ctrl+K, X",
        lambda app: app.editing.store_weights(),
        rules.can_start_job,
    ),
    SEPARATOR,
    Action(
        "save_recipe",
        "Sa&ve the Steps as a Recipe…",
        "Ctrl+K, V",
        lambda app: app.exports.save_recipe(),
        lambda app: rules.can_start_job(app) and app.exports.steps_in_recipe() > 0,
    ),
    Action(
        "replay_recipe", "Replay a Recipe…", "Ctrl+K, Y", lambda app: app.editing.replay_recipe(), rules.can_start_job
    ),
]
