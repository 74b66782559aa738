# Everything live and tiny, on the bundled synthetic speech. `recognizer` has random weights.
output: runs/smoke
corpus: bundled
recognizer: smoke
dev_clips: 1
test_clips: 1
steps: 15
demo_steps: 3
grid_points: 2
levels: [50, 200]
noise_seeds: 2
false_alarms: 0.4
voice_corpus: bundled
voice_clips: 1
command_corpus: bundled-commands
command_clips: 4
generations: 20
digit_corpus: bundled-numbers
digit_clips: 1
string_clips: 1
held_out_model: whisper-tiny
recipe: smoke
training_corpus: bundled-numbers
training_clips: 1
defenses: [delay, CTC entropy, consensus]
screened: [smoothing]
benign_clips: 2
alarm_rate: 0.4
attacked_defenses: [noise]
adaptive_clips: 1
adaptive_steps: 2
further_steps: 1
higher_snrs_db: [25]
lower_snrs_db: []
suite_speech: bundled
smoke: true
recompute: true
