# A fine-tune with a loss on the answers only. Make its data with:
#   jaxfeed convert gsm8k_test.jsonl -o data/qa --transform examples/finetune.py:as_chat \
#     --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct --chat messages
data:
  path: ../data/qa
  steps:
    - pack: {length: 512, mode: whole, targets: true, mask: assistant, overlong: split}
batch_size: 4
shuffle: true
