# The papers' sizes. The reference study's 60 clips are the first of these 100, and keep their attacks.
output: runs/paper
corpus: test-clean
dev_clips: 33
test_clips: 67
steps: 150
halving: false
voice_clips: 30
command_clips: 488
generations: 500
recipe: paper
adaptive_clips: 60
further_steps: 600
