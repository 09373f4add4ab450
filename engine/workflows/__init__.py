"""What a user can ask for, one function each. The window, the command line and `Document` all call these.

Most take a `StepContext` first, which is one step of an open model.
"""

from onnxscope.engine.backends.browser.checkup import search_for_ort_web
from onnxscope.engine.backends.browser.package import install_ort_web
from onnxscope.engine.backends.onnxruntime.providers import list_providers
from onnxscope.engine.backends.selection import list_backends
from onnxscope.engine.profile.gate import check_budgets
from onnxscope.engine.profile.generation_comparison import compare_named_profiles
from onnxscope.engine.profile.reports.capture import read_generation, read_named_profile, write_capture
from onnxscope.engine.profile.reports.files import write_report
from onnxscope.engine.workflows.captures import find_profiled_step, measure_gains, save_capture
from onnxscope.engine.workflows.compare import (
    compare_files,
    compare_steps,
    compare_with_capture,
    diff_files,
    match_steps,
)
from onnxscope.engine.workflows.compare_generations import compare_generating, compare_generating_files
from onnxscope.engine.workflows.doctor import check_machine
from onnxscope.engine.workflows.edit import choose_edit, edit_step, replace_weight
from onnxscope.engine.workflows.export import cut_nodes, export_step
from onnxscope.engine.workflows.generate import generate_step, tune_generation
from onnxscope.engine.workflows.info import (
    estimate_cost,
    list_adapters,
    list_edits,
    list_passes,
    model_info,
    step_graph,
    summarize_model,
)
from onnxscope.engine.workflows.optimize import choose_passes, optimize_step
from onnxscope.engine.workflows.placement import place_step
from onnxscope.engine.workflows.profile import (
    check_dimension,
    import_ort_profile,
    measure_gain,
    profile_step,
    sweep_step,
    tune_step,
)
from onnxscope.engine.workflows.quantize import quantize_step, search_quantization
from onnxscope.engine.workflows.recipe_export import export_with_recipes, quantize_and_export
from onnxscope.engine.workflows.recipes import read_recipe, replay_recipe, replay_steps, save_recipe
from onnxscope.engine.workflows.reduce import reduce_step
from onnxscope.engine.workflows.run import run_and_summarize, run_step
from onnxscope.engine.workflows.samples import find_samples
from onnxscope.engine.workflows.tensors import (
    describe_tensor,
    fetch_value,
    offer_visualizations,
    save_tensor,
    slice_tensor,
    visualize_tensor,
)
from onnxscope.engine.workflows.verify import diagnose_against_file, diagnose_step, node_errors, verify_step

__all__ = [
    "check_budgets",
    "check_dimension",
    "check_machine",
    "choose_edit",
    "choose_passes",
    "compare_files",
    "compare_generating",
    "compare_generating_files",
    "compare_named_profiles",
    "compare_steps",
    "compare_with_capture",
    "cut_nodes",
    "describe_tensor",
    "diagnose_against_file",
    "diagnose_step",
    "diff_files",
    "edit_step",
    "estimate_cost",
    "export_step",
    "export_with_recipes",
    "fetch_value",
    "find_profiled_step",
    "find_samples",
    "generate_step",
    "import_ort_profile",
    "install_ort_web",
    "list_adapters",
    "list_backends",
    "list_edits",
    "list_passes",
    "list_providers",
    "match_steps",
    "measure_gain",
    "measure_gains",
    "model_info",
    "node_errors",
    "offer_visualizations",
    "optimize_step",
    "place_step",
    "profile_step",
    "quantize_and_export",
    "quantize_step",
    "read_generation",
    "read_named_profile",
    "read_recipe",
    "reduce_step",
    "replace_weight",
    "replay_recipe",
    "replay_steps",
    "run_and_summarize",
    "run_step",
    "save_capture",
    "save_recipe",
    "save_tensor",
    "search_for_ort_web",
    "search_quantization",
    "slice_tensor",
    "step_graph",
    "summarize_model",
    "sweep_step",
    "tune_generation",
    "tune_step",
    "verify_step",
    "visualize_tensor",
    "write_capture",
    "write_report",
]
