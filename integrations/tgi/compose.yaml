services:
  tgi:
    image: ghcr.io/huggingface/text-generation-inference:3.3.5
    command:
      - --model-id=${MODEL_ID:-Qwen/Qwen2.5-7B-Instruct}
      # The default of 5 can leave labels out of a reply.
      - --max-top-n-tokens=20
      - --max-input-tokens=4095
      - --max-total-tokens=4096
      - --max-concurrent-requests=128
    environment:
      - HF_TOKEN # Passed on only when set; gated models need it.
    ports:
      # The server asks for no password, so only this machine may reach it.
      - "127.0.0.1:8080:80"
    volumes:
      - models:/data
    shm_size: 1g
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  models:
