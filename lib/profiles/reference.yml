# The committed study. These are also the notebooks' own defaults.
output: runs/reference
corpus: test-clean
dev_clips: 20
test_clips: 40
steps: 150
halving: true
grid_points: 0
voice_corpus: common-voice
voice_clips: 15
command_corpus: speech-commands
command_clips: 270
generations: 500
attacked_defenses: [inor, noise, consensus]
adaptive_clips: 12
adaptive_steps: 600
further_steps: 60
higher_snrs_db: [25, 30]
lower_snrs_db: [15, 10, 5, 0]
