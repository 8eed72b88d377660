# A fine-tune with a loss on the answers only. Make its data with:
#   jaxfeed convert gsm8k_test.jsonl -o data/qa --transform examples/finetune.py:tokenize
data:
  path: ../data/qa
  steps:
    - pack: {length: 1024, mode: whole, targets: true, mask: is_answer, overlong: split}
batch_size: 8
shuffle: true
