format: jb-book
root: index
parts:
  - caption: Before you start
    chapters:
      - file: run
      - file: notebooks/00_rnns_from_scratch
        title: 0. RNNs from scratch
  - caption: Foundations
    numbered: 1
    chapters:
      - file: notebooks/01_why_memory
      - file: notebooks/02_sequences_and_padding
      - file: notebooks/03_masked_unrolling
  - caption: On-policy
    numbered: 1
    chapters:
      - file: notebooks/04_recurrent_ppo
      - file: notebooks/05_stale_states
  - caption: Off-policy
    numbered: 1
    chapters:
      - file: notebooks/06_drqn
      - file: notebooks/07_burn_in
      - file: notebooks/08_recurrent_sac
  - caption: Your own work
    numbered: 1
    chapters:
      - file: notebooks/09_debugging
      - file: notebooks/10_your_own_task
  - caption: Larger tasks
    numbered: 1
    chapters:
      - file: notebooks/11_pixels
      - file: notebooks/12_locomotion
  - caption: Going further
    numbered: 1
    chapters:
      - file: notebooks/13_long_memory
      - file: notebooks/14_which_memory
      - file: notebooks/15_beliefs
      - file: notebooks/16_critics_and_credit
      - file: notebooks/17_simulators_and_teachers
  - caption: The end
    chapters:
      - file: next
  - caption: Appendices
    chapters:
      - file: notebooks/appendix_a_sb3_contrib
        title: A. Inside sb3-contrib
      - file: notebooks/appendix_b_faster_unrolls
        title: B. Faster unrolls
      - file: notebooks/appendix_c_more_off_policy
        title: C. R2D2, discrete SAC and TD3
      - file: notebooks/appendix_d_attention
        title: D. Attention
      - file: notebooks/appendix_e_training_the_memory
        title: E. What else can train the memory
  - caption: The three programs
    chapters:
      - file: notebooks/programs/ppo
      - file: notebooks/programs/drqn
      - file: notebooks/programs/sac
  - caption: How to
    chapters:
      - file: library
      - file: several_agents
      - file: your_code
  - caption: Look it up
    chapters:
      - file: details
      - file: questions
      - file: conventions
      - file: your_environment
      - file: commands
      - file: settings
      - file: benchmarks
      - file: results
      - file: studies
      - file: speed
      - file: glossary
      - file: api
      - file: teaching
      - file: bibliography
