"""BERT, ResNet-18 and a GAN's two networks, in Flax NNX. Needs `fracax[flax]`."""

try:
    from fracax.models.bert import Bert
    from fracax.models.bert_config import BertConfig
    from fracax.models.gan import Discriminator, Generator
    from fracax.models.resnet import ResNet18
    from fracax.models.tokenizer import Tokenizer, Tokens
except ModuleNotFoundError as error:
    raise ImportError(f"`fracax.models` needs {error.name}: install `fracax[flax]`.") from error

__all__ = ["Bert", "BertConfig", "Discriminator", "Generator", "ResNet18", "Tokenizer", "Tokens"]
