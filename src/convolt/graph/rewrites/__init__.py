"""Graph to graph, one small named rule at a time. A rule that reads a weight freezes or ties it."""

from collections.abc import Callable

from convolt.graph.graph import Graph
from convolt.graph.rewrites.activations import name_activations
from convolt.graph.rewrites.attention import recognise_attention
from convolt.graph.rewrites.branches import merge_branches
from convolt.graph.rewrites.concats import extend_concatenations, join_whole_tensors
from convolt.graph.rewrites.crops import fold_crops
from convolt.graph.rewrites.deformable import recognise_deformable_attention
from convolt.graph.rewrites.dense import convolve_instead_of_flatten
from convolt.graph.rewrites.early_gates import squeeze_before_convolving
from convolt.graph.rewrites.eight_bits import keep_eight_bits
from convolt.graph.rewrites.epilogues import fuse_epilogues
from convolt.graph.rewrites.formulas import merge_elementwise, merge_unary_elementwise
from convolt.graph.rewrites.group_norm import keep_channels_in_group_norm
from convolt.graph.rewrites.large_groups import split_large_groups
from convolt.graph.rewrites.late_resizes import resize_after_convolving
from convolt.graph.rewrites.lrn import recognise_lrn
from convolt.graph.rewrites.masked_softmax import fuse_masked_softmax
from convolt.graph.rewrites.norm_factors import join_norm_factors
from convolt.graph.rewrites.norms import recognise_norms
from convolt.graph.rewrites.padding import finish_while_padding, fold_padding
from convolt.graph.rewrites.patch_merging import merge_patches
from convolt.graph.rewrites.planes import work_on_planes
from convolt.graph.rewrites.projections import join_projections
from convolt.graph.rewrites.response_norm import recognise_response_norm
from convolt.graph.rewrites.rotary import rotate_in_one_pass
from convolt.graph.rewrites.scale_and_shift import fold_scale_and_shift
from convolt.graph.rewrites.sharing import share_common_nodes
from convolt.graph.rewrites.tokens import keep_tokens_in_place
from convolt.graph.rewrites.top_values import write_top_values
from convolt.graph.rewrites.views import hoist_elementwise_over_views, simplify_views
from convolt.graph.rewrites.wanted_tokens import compute_only_wanted_tokens
from convolt.graph.rewrites.whole_vectors import pad_products_to_vectors

RULES: tuple[Callable[[Graph], Graph], ...] = (
    fold_padding,
    pad_products_to_vectors,
    work_on_planes,
    share_common_nodes,
    simplify_views,
    recognise_attention,
    recognise_deformable_attention,
    rotate_in_one_pass,
    recognise_lrn,
    name_activations,
    recognise_norms,
    fuse_masked_softmax,
    keep_channels_in_group_norm,
    merge_patches,
    compute_only_wanted_tokens,
    keep_tokens_in_place,
    hoist_elementwise_over_views,
    fold_padding,
    convolve_instead_of_flatten,
    fold_scale_and_shift,
    merge_branches,
    resize_after_convolving,
    squeeze_before_convolving,
    recognise_response_norm,
    fold_scale_and_shift,
    split_large_groups,
    join_norm_factors,
    # Until here, each elementwise node is one function, and no op has an epilogue.
    keep_eight_bits,
    merge_unary_elementwise,
    fuse_epilogues,
    fold_crops,
    merge_elementwise,
    fuse_epilogues,
    finish_while_padding,
    join_projections,
    extend_concatenations,
    join_whole_tensors,
    write_top_values,
)


def optimise(graph: Graph) -> Graph:
    for rule in RULES:
        graph = rule(graph)
    return graph
