"""The Graph-Tree Fusion Model (Singha Roy, Wang, Mercer and Rudzicz, 2024) as `transformers` models."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModel, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import can_return_tuple

from .adapter_state import prepare_for_loading, prepare_for_saving
from .batching.graph_plan import GraphPlan, plan_graph
from .batching.layout import Layout
from .batching.ngrams import count_ngrams, extract_ngram_tokens
from .batching.segments import find_padded_rows
from .batching.windows import WindowPlan, plan_windows
from .configuration_graphtree import UNFITTED, GraphTreeConfig, get_default_threshold
from .encoder_loading import check_window_size, encode_label_names, remove_pooler
from .field_names import TOKEN_FIELDS
from .model_inputs import check_extra_arguments, read_layout
from .model_outputs import GraphTreeClassifierOutput, GraphTreeModelOutput, build_sentence_output, pad_by_document
from .modeling_base import GraphTreePreTrainedModel, build_fusion, build_label_maps
from .nn.compilation import compile_callees_only, never_compile
from .nn.devices import copy_indices_to_device, get_device_limits, get_execution_device
from .nn.fsdp import has_fsdp_units, synchronize_encoder_calls
from .nn.fusion import FusionOutput
from .nn.loss import compute_task_loss
from .nn.ngram_head import NgramHead
from .nn.output_layer import OutputLayer
from .nn.scatter import scatter_mean, scatter_sum, upcast_to_float32
from .nn.selector import SentenceSelector
from .nn.word_encoder import encode_words
from .problem_types import MULTI_LABEL


class GraphTreeModel(GraphTreePreTrainedModel):
    """Encodes documents of any length. `GraphTreeModelOutput` describes their vectors."""

    _keys_to_ignore_on_load_unexpected = [r"^classifier\."]  # noqa: RUF012

    def __init__(self, config: GraphTreeConfig, encoder: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        config.validate()  # `from_pretrained` sets fields after the config's own validation.
        self.encoder = remove_pooler(encoder or AutoModel.from_config(config.encoder_config))
        check_window_size(self.encoder, config.window_size)
        # With task_type="SEQ_CLS", PEFT trains and saves the modules named "score" and "classifier", and no others.
        self.score = build_fusion(config)
        self.has_untrained_layers = False
        self.post_init()

    @torch.no_grad()
    def initialize_label_vectors(self, tokenizer: PreTrainedTokenizerBase) -> None:
        """Point each label's vector along the encoder's vector for its name (Eq. 9), if every name has a letter."""
        names = self.config.label_names
        if len(names) > 1 and all(any(map(str.isalpha, name.removeprefix("LABEL_"))) for name in names):
            vectors = self.score.projection(encode_label_names(self.encoder, tokenizer, names, self.config.window_size))
            self.score.selector.label_vectors.copy_(F.normalize(vectors - vectors.mean(0)))

    @never_compile
    def read_layout(self, inputs: Mapping[str, Tensor | None]) -> Layout:
        return read_layout(inputs, self.config.tree_kinds)

    @compile_callees_only
    def encode_words(self, layout: Layout) -> Tensor:
        """Return `[word_count, encoder_size]`, the mean state of each word's tokens, in at least float32."""
        return encode_words(self.encoder, self._plan_windows(layout))

    @never_compile
    def _plan_windows(self, layout: Layout) -> WindowPlan:
        config, use_cls, device = self.config, self.config.sentence_pooling == "cls", get_execution_device(self.encoder)
        limits = get_device_limits(device)
        plan = plan_windows(layout, limits, config.window_size, config.sentence_windows or use_cls, use_cls)
        if has_fsdp_units(self.encoder):
            plan = synchronize_encoder_calls(plan, device)
        return copy_indices_to_device(plan, device)

    @compile_callees_only
    def encode_documents(self, layout: Layout, word_vectors: Tensor | None) -> tuple[FusionOutput, GraphPlan, Tensor]:
        """Run the encoder, unless `word_vectors` is given, and the fusion layers. All results are flat."""
        return self._fuse_words(layout, self.encode_words(layout) if word_vectors is None else word_vectors)

    @never_compile
    def _fuse_words(self, layout: Layout, word_vectors: Tensor) -> tuple[FusionOutput, GraphPlan, Tensor]:
        self._check_new_layers()
        if word_vectors.dim() == 3:
            rows = find_padded_rows(layout.document_index[layout.words.sentence_index], word_vectors.shape[1])
            word_vectors = word_vectors.flatten(0, 1)[copy_indices_to_device(rows, word_vectors.device)]
        config, device, dtype = self.config, get_execution_device(self.score), self.score.norm.weight.dtype
        # In half precision a CPU compiles a matrix product for each new shape, which takes longer than running it.
        round_shapes = device.type == "cpu" and (dtype.itemsize == 2 or torch.is_autocast_enabled("cpu"))
        plan = plan_graph(layout, get_device_limits(device), config.tree_kinds, round_shapes)
        plan, word_vectors = copy_indices_to_device(plan, device), word_vectors.to(device)
        threshold = config.selection_threshold if config.uses_selection else 0
        fused = self.score(word_vectors.to(dtype), plan, threshold, config.task == MULTI_LABEL, config.num_passes)
        return fused, plan, word_vectors

    @can_return_tuple
    @compile_callees_only
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        word_index: Tensor | None = None,
        sentence_index: Tensor | None = None,
        word_forms: Tensor | None = None,
        dependency_heads: Tensor | None = None,
        phrase_depths: Tensor | None = None,
        word_vectors: Tensor | None = None,
        output_sentences: bool = False,
        ngram_ids: Tensor | None = None,
        **kwargs: Any,
    ) -> GraphTreeModelOutput:
        """Encode a batch from `GraphTreeProcessor`. Its fields are `[batch, length]`, and 0 in padding.

        Args:
            input_ids: Each document's tokens between two special tokens.
            attention_mask: 1 for every token. Masking a token of a word is an error.
            word_index: Each token's word, counted from 1 in the document.
            sentence_index: Each token's sentence, counted from 1 in the document.
            word_forms: An id shared by the document's words that have the same lower-case spelling.
            dependency_heads: The head of each token's word, counted from 1 in the sentence.
            phrase_depths: The number of phrases that contain both each token's word and the next word.
            word_vectors: `[batch, max_word_count, encoder_size]` from `encode_words`, in place of running the encoder.
            output_sentences: Also return each sentence's scores and attention, and whether it was selected.
            ngram_ids: Under a token budget, 1 plus the id of every token of the whole document, with a length of its
                own. Only the classifier's n-gram head reads it.
        """
        fields = input_ids, attention_mask, word_index, sentence_index, word_forms, dependency_heads, phrase_depths
        layout = self.read_layout(dict(zip(TOKEN_FIELDS, fields, strict=True)))
        check_extra_arguments(kwargs)
        return self._build_output(layout, *self.encode_documents(layout, word_vectors), output_sentences)

    @never_compile
    def _build_output(
        self, layout: Layout, fused: FusionOutput, plan: GraphPlan, word_vectors: Tensor, output_sentences: bool
    ) -> GraphTreeModelOutput:
        means = scatter_mean(fused.sentence_states, plan.document_index, plan.document_count)
        mask = pad_by_document(torch.ones_like(fused.is_selected), layout.document_index)
        sentence_states = pad_by_document(fused.sentence_states, layout.document_index)
        return GraphTreeModelOutput(
            last_hidden_state=sentence_states.where(mask[..., None], means[:, None]),
            pooler_output=fused.document_states,
            selector_logits=fused.selector_logits,
            sentences=build_sentence_output(fused, layout) if output_sentences else None,
            mean_word_vector=scatter_mean(word_vectors, plan.document_index[plan.sentence_index], plan.document_count),
        )

    def _check_new_layers(self) -> None:
        if has_fsdp_units(self.score.trees):
            raise ValueError(
                "FSDP wraps TreeTransformer as a unit, but ranks call it a different number of times. Use "
                'auto_wrap_policy="TRANSFORMER_BASED_WRAP", which wraps all of GraphTreeFusion.'
            )
        is_trainable = self.score.norm.weight.requires_grad or self.score.selector.label_vectors.requires_grad
        if self.has_untrained_layers and self.training and torch.is_grad_enabled() and not is_trainable:
            raise ValueError(
                "The tree and graph layers are untrained and frozen, so an adapter would neither train nor save them. "
                'Pass task_type="SEQ_CLS" or modules_to_save=["score", "classifier"] to the PEFT config.'
            )


class GraphTreeForSequenceClassification(GraphTreePreTrainedModel):
    """Binary, multi-class and multi-label classification, and regression, of documents of any length."""

    def __init__(self, config: GraphTreeConfig, encoder: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        self.graphtree = GraphTreeModel(config, encoder)
        self.classifier = OutputLayer(config.hidden_size, config.num_labels, config.ngram_feature_count)
        self.register_state_dict_pre_hook(prepare_for_saving)
        self.register_load_state_dict_pre_hook(prepare_for_loading)
        self.post_init()

    @property
    def num_labels(self) -> int:
        return self.config.num_labels

    @property
    def ngram_head(self) -> NgramHead | None:
        """The n-gram head, if one has been fitted and `config.use_ngram_head` is set."""
        head = self.classifier.ngram_head if self.config.use_ngram_head else None
        return head and head.load_offloaded()

    def set_ngram_head(self, head: NgramHead | None) -> None:
        self.classifier.set_ngram_head(head)
        self.config.update(
            {"ngram_feature_count": len(head.buckets) if head else 0, "use_ngram_head": head is not None}
        )

    def set_problem_type(self, problem_type: str | None) -> None:
        """Set `config.problem_type`. A τ that is the default of the previous type becomes that of the new type."""
        threshold = self.config.selection_threshold
        if threshold == get_default_threshold(self.config.problem_type):
            threshold = get_default_threshold(problem_type)
        self.config.update({"problem_type": problem_type, "selection_threshold": threshold})

    @never_compile
    def infer_problem_type(self, label_shape: Sequence[int]) -> None:
        """If `config.problem_type` is not set, set it from the shape of a batch's labels, as `transformers` does."""
        if self.config.problem_type is None:
            is_matrix = self.num_labels > 1 and tuple(label_shape[1:]) == (self.num_labels,)
            self.set_problem_type(MULTI_LABEL if is_matrix else self.config.task)

    @torch.no_grad()
    def set_labels(
        self,
        names: Sequence[str],
        processor: PreTrainedTokenizerBase,
        problem_type: str | None = None,
        class_weights: Sequence[float] | str | None = None,
    ) -> None:
        """Give the model a new set of labels.

        If the problem type is unchanged, a label that the model already has keeps its weights, by name. Other labels
        get new label vectors and output weights. The n-gram head and the calibration are removed.
        """
        old_ids = {name: index for index, name in enumerate(self.config.label_names)}
        old_task, old_layers = self.config.task, (self.classifier, self.graphtree.score.selector)
        target_fields = {name: getattr(self.config, name) for name in ("target_mean", "target_scale")}
        self.config.update(build_label_maps(names) | UNFITTED | {"class_weights": class_weights})
        self.set_problem_type(problem_type)
        self.config.validate()
        self.classifier = OutputLayer(self.config.hidden_size, len(names))
        self.graphtree.score.selector = SentenceSelector(len(names), self.config.hidden_size)
        new_layers = self.classifier, self.graphtree.score.selector
        for layer in new_layers:
            self._init_weights(layer)
            layer.to(self.device, self.dtype)
        self.graphtree.initialize_label_vectors(processor)
        if self.config.task != old_task:
            return
        known = [(index, old_ids[name]) for index, name in enumerate(self.config.label_names) if name in old_ids]
        for old_layer, new_layer in zip(old_layers, new_layers, strict=True):
            for name, parameter in new_layer.named_parameters():
                for new_id, old_id in known:
                    parameter[new_id] = getattr(old_layer, name)[old_id]
        for (name, values), default in zip(target_fields.items(), (0.0, 1.0), strict=True):
            if values and known:
                setattr(self.config, name, [values[old_ids[n]] if n in old_ids else default for n in map(str, names)])

    @can_return_tuple
    @compile_callees_only
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        word_index: Tensor | None = None,
        sentence_index: Tensor | None = None,
        word_forms: Tensor | None = None,
        dependency_heads: Tensor | None = None,
        phrase_depths: Tensor | None = None,
        word_vectors: Tensor | None = None,
        labels: Tensor | None = None,
        output_sentences: bool = False,
        ngram_ids: Tensor | None = None,
        **kwargs: Any,
    ) -> GraphTreeClassifierOutput:
        """Classify a batch from `GraphTreeProcessor`. `GraphTreeModel.forward` describes the inputs.

        Args:
            labels: `[batch]` label ids or regression targets, or `[batch, num_labels]` zeros and ones or targets.
                As in `transformers`, the last form sets `problem_type` to multi-label if it is not set.
        """
        fields = input_ids, attention_mask, word_index, sentence_index, word_forms, dependency_heads, phrase_depths
        layout = self.graphtree.read_layout(dict(zip(TOKEN_FIELDS, fields, strict=True)))
        check_extra_arguments(kwargs)
        if labels is not None:
            self.infer_problem_type(labels.shape)
        fused, plan, _ = self.graphtree.encode_documents(layout, word_vectors)
        return self._classify(layout, fused, plan, labels, (input_ids, word_index, ngram_ids), output_sentences)

    @never_compile
    def _classify(
        self,
        layout: Layout,
        fused: FusionOutput,
        plan: GraphPlan,
        labels: Tensor | None,
        ngram_fields: tuple[Any, Any, Tensor | None],
        output_sentences: bool,
    ) -> GraphTreeClassifierOutput:
        config = self.config
        document_states, weights = F.dropout(fused.document_states, config.dropout, self.training), None
        if config.uses_label_pooling:
            sentence_states = F.layer_norm(fused.sentence_states, (config.hidden_size,))
            values = self._apply_classifier(document_states[plan.document_index] + sentence_states)
            pooled = self.classifier.label_pooling(
                values, fused.scores, fused.selected_document_index, len(document_states)
            )
            logits, weights = (tensor.to(values.device) for tensor in pooled)
        else:
            logits = self._apply_classifier(document_states)

        loss = None if labels is None else self._compute_loss(logits, fused.selector_logits, labels)
        if labels is None and self.training and torch.is_grad_enabled():
            logits = self._attach_selector_gradient(logits, fused.selector_logits)
        head = None if self.training or not config.ngram_weight else self.ngram_head
        ngram_logits = self._compute_ngram_logits(head, *ngram_fields) if head else None
        output = GraphTreeClassifierOutput(loss=loss, logits=self._combine_logits(logits, ngram_logits))
        if output_sentences:
            biases = self._apply_classifier(torch.zeros_like(document_states))
            contributions = self._split_logits(fused, plan, weights, biases[0]) * self.get_network_scale(biases)
            output["sentences"] = build_sentence_output(fused, layout, contributions)
            output["base_scores"] = self._combine_logits(biases, head.bias if head else None)
            output["word_states"] = pad_by_document(
                fused.word_states, layout.document_index[layout.words.sentence_index]
            )
        return output

    def _apply_classifier(self, states: Tensor) -> Tensor:
        return self.classifier(states).to(states.device)  # A `device_map` can put the layer on another device.

    def get_network_scale(self, like: Tensor) -> Tensor:
        """Return the factor by which an output of `classifier` enters the logits, on the device of `like`."""
        return upcast_to_float32(like).new_tensor(self.config.target_scale or 1.0) * self.config.network_weight

    def _combine_logits(self, logits: Tensor, ngram_logits: Tensor | None) -> Tensor:
        """Undo the standardization of regression targets and, in evaluation mode, apply the calibrated sum."""
        config = self.config
        if config.target_scale and config.target_mean:
            logits = upcast_to_float32(logits)
            logits = logits * logits.new_tensor(config.target_scale) + logits.new_tensor(config.target_mean)
        if self.training:
            return logits
        logits = config.network_weight * logits
        if ngram_logits is not None:
            logits = logits + config.ngram_weight * ngram_logits.to(logits.device)
        if config.logit_bias:
            logits = logits + upcast_to_float32(logits).new_tensor(config.logit_bias)
        return logits

    @staticmethod
    def _compute_ngram_logits(head: NgramHead, input_ids: Any, word_index: Any, ngram_ids: Tensor | None) -> Tensor:
        shifted_ids = [None] * len(input_ids) if ngram_ids is None else ngram_ids.cpu().numpy()
        documents = list(map(extract_ngram_tokens, input_ids.cpu().numpy(), word_index.cpu().numpy(), shifted_ids))
        return head(copy_indices_to_device(count_ngrams(documents), head.weight.device))

    def _compute_loss(self, logits: Tensor, selector_logits: Tensor, labels: Tensor) -> Tensor:
        """The n-gram head is left out: it fits its training set exactly, so the network would get no gradient."""
        config = self.config
        if config.class_weights == "balanced":
            raise ValueError('class_weights="balanced" needs GraphTreeTrainer. Use it, or pass one weight a label.')
        if config.target_scale and config.target_mean and labels.numel() == logits.numel():
            labels = upcast_to_float32(labels).view_as(logits)
            labels = (labels - labels.new_tensor(config.target_mean)) / labels.new_tensor(config.target_scale)
        task_loss, auxiliary_loss = (
            compute_task_loss(each, labels, config.task, config.class_weights) for each in (logits, selector_logits)
        )
        return task_loss + config.auxiliary_loss_weight * auxiliary_loss

    def _attach_selector_gradient(self, logits: Tensor, selector_logits: Tensor) -> Tensor:
        """Let the selector learn from a loss that the caller computes. The logits keep their values."""
        if self.config.class_weights is not None:
            raise ValueError(
                "class_weights is set, but this training step has no labels, so the loss is computed outside the "
                "model and without the weights. Remove label_smoothing_factor or the custom loss, or set "
                "class_weights=None."
            )
        zeros = (selector_logits - selector_logits.detach()).to(logits.dtype)
        return logits + self.config.auxiliary_loss_weight * zeros

    def _split_logits(self, fused: FusionOutput, plan: GraphPlan, weights: Tensor | None, bias: Tensor) -> Tensor:
        """Split the output layer's logits, less its bias, into `[sentence_count, num_labels]` terms.

        Label pooling is a sum over sentences already. The document vector is a residual update of the mean of the
        selected sentences, so each gets its own term of that mean and an equal share of the remainder.
        """

        def project(states: Tensor) -> Tensor:
            return upcast_to_float32(self._apply_classifier(states)) - bias

        index, count = fused.selected_document_index, plan.document_count + 1
        values = project(self.graphtree.score.norm(fused.sentence_states))
        remainders = F.pad(project(fused.document_states), (0, 0, 0, 1)) - scatter_mean(values, index, count)
        terms = (values + remainders[index]) / scatter_sum(torch.ones_like(values[:, :1]), index, count)[index]
        if weights is not None:
            terms = terms + weights * project(F.layer_norm(fused.sentence_states, (self.config.hidden_size,)))
        return terms * fused.is_selected[:, None]
